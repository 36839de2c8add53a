"""Array files that grow on disk, and so need no memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import write_array_header_1_0
from numpy.typing import ArrayLike, DTypeLike, NDArray


class GrowingArray:
    def __init__(self, file: BinaryIO, dtype: DTypeLike, row: tuple[int, ...]) -> None:
        self._file, self._dtype, self._row, self.rows = file, np.dtype(dtype), row, 0
        self._last_offset = 0
        self.write_header()

    def extend(self, rows: ArrayLike) -> None:
        array: NDArray[Any] = np.ascontiguousarray(rows, self._dtype)
        self._file.write(array.data)
        self.rows += len(array)

    def extend_offsets(self, sizes: ArrayLike) -> None:
        """For an array of where each item begins, followed by where the last one ends."""
        if not self.rows:
            self.extend([0])
        self.extend(self._last_offset + np.cumsum(sizes, dtype=np.int64))
        self._last_offset += int(np.asarray(sizes).sum(dtype=np.int64))

    def write_header(self) -> None:
        """NumPy pads it so that its length does not depend on the number of rows."""
        self._file.seek(0)
        header = {
            "descr": self._dtype.str,
            "fortran_order": False,
            "shape": (self.rows, *self._row),
        }
        write_array_header_1_0(self._file, header)


@contextmanager
def growing(path: Path, dtype: DTypeLike, *row: int) -> Iterator[GrowingArray]:
    """A `.npy` file whose rows have the shape `row`."""
    with path.open("wb") as file:
        yield (array := GrowingArray(file, dtype, row))
        array.write_header()
