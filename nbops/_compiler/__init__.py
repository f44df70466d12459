"""`nbops.jit`: trace a function on real values, lower it to terms, group those in loops, and emit IR."""

from nbops._compiler.function import jit

__all__ = ["jit"]
