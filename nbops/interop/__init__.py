"""Bridges to other libraries. Each loads when its arrays first reach nbops; only `dask` has names to call."""

__all__: list[str] = []
