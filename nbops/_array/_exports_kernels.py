from nbops._array.repeat import repeat

__all__ = ["repeat"]
