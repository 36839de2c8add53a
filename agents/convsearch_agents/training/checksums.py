"""CRC-32 checksums of tensors, stored in the header of their own safetensors file."""

import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import torch
from safetensors import safe_open
from torch import Tensor

from convsearch_env import DataError

_METADATA_KEY = "convsearch_checksums"
_HEADER_LENGTH_BYTES = 8


def compute_checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)


def verify_checksums(path: Path, actual: Mapping[str, int], expected: Mapping[str, int]) -> None:
    if differences := actual.items() ^ expected.items():
        raise DataError(
            f"{path} is damaged (checksum mismatch in tensor {min(differences)[0]!r}). "
            "Restore it or train again."
        )


def embed_checksums(path: Path) -> None:
    """Adds checksums to a file that another library has written.

    `save_file` orders metadata keys at random, so the header is rewritten here to keep equal
    weights byte-identical.
    """
    checksums = msgspec.json.encode(_compute_file_checksums(path)).decode()
    temporary_path = path.with_suffix(".partial")
    with path.open("rb") as source, temporary_path.open("wb") as target:
        header_length = int.from_bytes(source.read(_HEADER_LENGTH_BYTES), "little")
        header = msgspec.json.decode(source.read(header_length))
        header.setdefault("__metadata__", {})[_METADATA_KEY] = checksums
        encoded = msgspec.json.encode(header, order="sorted")
        encoded += b" " * (-len(encoded) % _HEADER_LENGTH_BYTES)  # keeps the tensors aligned
        target.write(len(encoded).to_bytes(_HEADER_LENGTH_BYTES, "little") + encoded)
        shutil.copyfileobj(source, target)
    temporary_path.replace(path)


def verify_embedded_checksums(path: Path) -> None:
    """Accepts a file without checksums."""
    with safe_open(path, "pt") as file:
        stored = (file.metadata() or {}).get(_METADATA_KEY)
    if stored is not None:
        expected = msgspec.json.decode(stored, type=dict[str, int])
        verify_checksums(path, _compute_file_checksums(path), expected)


def _compute_file_checksums(path: Path) -> dict[str, int]:
    with safe_open(path, "pt") as file:
        return {name: compute_checksum(file.get_tensor(name)) for name in sorted(file.keys())}
