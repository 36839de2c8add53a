"""How this project calls numba. Importing it is slow, so only modules of kernels do."""

from collections.abc import Callable
from typing import cast

from numba import njit


def compiled[Function: Callable[..., object]](function: Function) -> Function:
    """Compiles on first use, caches the result on disk, and releases the GIL."""
    return cast(Function, njit(nogil=True, cache=True, error_model="numpy")(function))
