"""`nbops.jit`: trace a function on real values, lower it to terms, group those in loops, and emit IR."""

from nbops._compiler.function import jit
from nbops._compiler.loops.scan import scan

__all__ = ["jit", "scan"]
