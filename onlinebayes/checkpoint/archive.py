"""An uncompressed `.npz` that ends in a digest of itself.

The member `header` is bytes, and every other member is the pool of one dtype. The archive's comment
is the SHA-256, in hexadecimal, of every byte before it.
"""

import functools
import hashlib
import io
import itertools
import struct
import zipfile
from typing import Any

import numpy as np

from onlinebayes.checkpoint.atomic import Piece
from onlinebayes.checkpoint.pools import DTYPES, STORED, Pools
from onlinebayes.errors import CheckpointError

_DIGEST_LENGTH = 64  # of a SHA-256 in hexadecimal
_NAMED_WITHIN = 512  # bytes from the start, in which the header names the format
_SHORT = 2048  # arrays with fewer entries are joined, which costs less than a write for each
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member: the lengths of its name and extra field
_NPY_PREFIX = struct.Struct("<8xH")  # of an .npy file: the length of its own header


def pack(header: bytes, pools: Pools) -> list[Piece]:
    """Build the archive and seal it. The pieces share memory with the arrays."""
    sink: Any = _Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        _write_member(archive, "header", [np.frombuffer(header, np.uint8)], STORED["uint8"])
        for name, arrays in pools.items():
            _write_member(archive, name, arrays, STORED[name])
        archive.comment = bytes(_DIGEST_LENGTH)
    body = sink.pieces[:-1]  # the comment is the last thing written
    return [*body, _digest(body)]


def unpack(data: bytes) -> tuple[str, dict[str, memoryview]]:
    """The header, and views of the pools. Nothing is inflated, so sizes are those of the bytes."""
    _check_digest(data)
    whole = memoryview(data)
    members = {}
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        name = member.filename.removesuffix(".npy")
        if member.compress_type != zipfile.ZIP_STORED or not (name in DTYPES or name == "header"):
            raise ValueError(f"unexpected member {name:.40}")
        lengths = _LOCAL_HEADER.unpack_from(data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        body = whole[start : start + member.file_size]
        (description_length,) = _NPY_PREFIX.unpack_from(body)
        members[name] = body[_NPY_PREFIX.size + description_length :]
    return str(members.pop("header"), "utf-8"), members


def stated_digest(data: Piece) -> bytes:
    """Of a whole file, or of its last piece."""
    return bytes(data[-_DIGEST_LENGTH:])


class _Sink:
    """A file that copies nothing."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []

    def write(self, piece: Piece) -> int:
        self.pieces.append(piece)
        return memoryview(piece).nbytes

    def flush(self) -> None:
        pass


def _write_member(
    archive: zipfile.ZipFile, name: str, arrays: list[np.ndarray], dtype: np.dtype[Any]
) -> None:
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        member.write(_npy_header(dtype, sum(map(len, arrays))))
        for is_short, run in itertools.groupby(arrays, lambda array: len(array) < _SHORT):
            for array in [np.concatenate(list(run))] if is_short else run:
                member.write(array.astype(dtype, copy=False).data)


@functools.lru_cache(maxsize=64)
def _npy_header(dtype: np.dtype[Any], length: int) -> bytes:
    header = io.BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue()


def _digest(body: list[Piece]) -> bytes:
    digest = hashlib.sha256()
    for piece in body:
        digest.update(piece)
    return digest.hexdigest().encode()


def _check_digest(data: bytes) -> None:
    if stated_digest(data) == _digest([memoryview(data)[:-_DIGEST_LENGTH]]):
        return
    if b"onlinebayes" not in data[:_NAMED_WITHIN]:
        raise CheckpointError("This is not a saved onlinebayes model, or its start is damaged.")
    raise CheckpointError("The saved model is truncated or altered: its checksum does not match.")
