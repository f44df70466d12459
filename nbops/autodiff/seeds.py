"""Whether the cotangents that start a backward pass are another library's.

That library does not say which of their zeros are masks. Most adjoints take them all for masks. One at a pole
where a computed zero is the usual case, as at a repeated eigenvalue, must not.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

ARE_FOREIGN = ContextVar("seeds_are_foreign", default=False)


def pull_foreign(pullback: Callable[[Any], Any], seeds: Any) -> Any:
    token = ARE_FOREIGN.set(True)
    try:
        return pullback(seeds)
    finally:
        ARE_FOREIGN.reset(token)
