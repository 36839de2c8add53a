"""Reads the rows of Parquet files in bounded memory."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from convsearch_env.data.columns import normalize_column_name
from convsearch_env.data.files import bad_record, open_bytes
from convsearch_env.data.sizes import MAX_RECORD_BYTES, ExpansionBudget, too_large

_MAX_BATCH_ROWS, _MIN_BATCH_ROWS = 4096, 64
_MAX_BATCH_BYTES = 32_000_000
_MAX_TEXT_COMPRESSION_RATIO = 10
# Decoding a larger file twice would slow down real corpora.
_MAX_PRECHECKED_FILE_BYTES = 32_000_000


def read_parquet(path: Path, names: Collection[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Reads only the columns in `names`, since others may be large, such as embeddings."""
    import pyarrow
    import pyarrow.parquet

    try:
        with _open_seekable(path) as source, pyarrow.parquet.ParquetFile(source) as file:
            fields = [
                field for field in file.schema_arrow if normalize_column_name(field.name) in names
            ]
            for field in fields:
                if pyarrow.types.is_nested(field.type):
                    cause = f"the column {field.name!r} has the type {field.type}"
                    raise bad_record(str(path), cause, "Give it one string per row.")
            field_names = [field.name for field in fields]
            if path.stat().st_size <= _MAX_PRECHECKED_FILE_BYTES:
                # Metadata omits the decoded size, so measure it before the caller holds any row.
                for _ in _read_batches(path, file, field_names):
                    pass
            batches = _read_batches(path, file, field_names)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", row
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise bad_record(str(path), error, "Check that the file is whole.") from None


def _read_batches(path: Path, file: Any, names: list[str]) -> Iterator[Any]:
    page_budget, value_budget = ExpansionBudget(path), ExpansionBudget(path)
    indices = [index for index, column in enumerate(file.schema) if column.path in names]
    for group_index in range(file.num_row_groups):
        group = file.metadata.row_group(group_index)
        chunks = [group.column(index) for index in indices]
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        page_budget.add_bytes(size)
        if size > MAX_RECORD_BYTES * max(group.num_rows, 1):
            location = f"{path}, a row of row group {group_index + 1}"
            raise too_large(location, MAX_RECORD_BYTES, "Split it into smaller records.")
        # With dictionary encoding, every row may decode to as much as the whole group stores.
        batch_size = min(max(_MAX_BATCH_BYTES // max(size, 1), 1), _MAX_BATCH_ROWS)
        compressed_size = sum(chunk.total_compressed_size for chunk in chunks)
        if size <= _MAX_TEXT_COMPRESSION_RATIO * compressed_size:
            batch_size = max(batch_size, _MIN_BATCH_ROWS)
        for batch in file.iter_batches(batch_size, [group_index], names, use_threads=False):
            value_budget.add_bytes(batch.get_total_buffer_size())
            yield batch


@contextmanager
def _open_seekable(path: Path) -> Iterator[Path | IO[bytes]]:
    """Parquet is read out of order, and each backward seek would decompress from the start."""
    if path.suffix.lower() == ".parquet":
        yield path
        return
    with tempfile.TemporaryFile() as copy:
        with open_bytes(path) as file:
            shutil.copyfileobj(file, copy)
        yield copy
