"""The one format of saved models: an uncompressed `.npz` that ends in a digest of itself.

The member `header` is JSON, as bytes: the format's version and the tree (see `tree`). Every other
member is all the arrays of one dtype, end to end. The archive's comment is the SHA-256, in
hexadecimal, of every byte before it.
"""

import hashlib
import io
import json
import struct
import zipfile
from typing import Any

import numpy as np

from onlinebayes.checkpoint import migrations, trusted
from onlinebayes.checkpoint.atomic import Piece
from onlinebayes.checkpoint.objects import build_checked_object, build_object
from onlinebayes.checkpoint.plain import Build, Record, map_records
from onlinebayes.checkpoint.tree import DTYPES, flatten, restore
from onlinebayes.errors import CheckpointError, reported_as_invalid

VERSION = 2
_DIGEST_LENGTH = 64
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member: the lengths of its name and extra field
_NPY_PREFIX = struct.Struct("<8xH")  # of an .npy file: the length of its own header


def dumps(tree: Any) -> bytes:
    """Equal trees give equal bytes."""
    return b"".join(pieces(tree))


def pieces(tree: Any) -> list[Piece]:
    """The same in pieces, which share memory with the tree's arrays: write them at once."""
    pools: dict[str, list[np.ndarray]] = {}
    header = {"format": "onlinebayes", "version": VERSION, "tree": flatten(tree, pools)}
    return pack(json.dumps(header, separators=(",", ":")).encode(), pools)


def loads(data: bytes) -> Any:
    """The tree, with arrays of its own. Anything amiss is a `CheckpointError`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise CheckpointError(f"A saved model is bytes, not {type(data).__name__}.")
    data = bytes(data)
    _check_digest(data)
    with reported_as_invalid():
        pools = _unpack(data)
        header = json.loads(pools.pop("header").tobytes())
        build = build_object if is_trusted(data) else build_checked_object
        return _objects(header["version"], header["tree"], pools, build)


def trust(data: Piece) -> None:
    """Spare this file the checks from now on. Its last piece will do for the whole."""
    trusted.remember(bytes(data[-_DIGEST_LENGTH:]))


def is_trusted(data: Piece) -> bool:
    """Of a file that `loads` has accepted."""
    return trusted.knows(bytes(data[-_DIGEST_LENGTH:]))


def _objects(version: Any, description: Any, pools: dict[str, np.ndarray], build: Build) -> Any:
    if version == VERSION:
        return restore(description, pools, build)
    if version == 1:
        old_tree = restore(description, pools, Record)
        return map_records(migrations.from_version_1(old_tree), build)
    raise CheckpointError(
        f"The file has format version {version!r:.20}, and this onlinebayes reads versions up to "
        f"{VERSION}. Open it with the release that wrote it, or a later one."
    )


def pack(header: bytes, pools: dict[str, list[np.ndarray]]) -> list[Piece]:
    """Build the archive and seal it."""
    sink: Any = _Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, arrays in {"header": [np.frombuffer(header, np.uint8)], **pools}.items():
            _write_member(archive, name, arrays)
        archive.comment = bytes(_DIGEST_LENGTH)
    body = sink.pieces[:-1]  # the comment is the last thing written
    return [*body, _digest(body)]


class _Sink:
    """A file that copies nothing."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []

    def write(self, piece: Piece) -> int:
        self.pieces.append(piece)
        return memoryview(piece).nbytes

    def flush(self) -> None:
        pass


def _write_member(archive: zipfile.ZipFile, name: str, arrays: list[np.ndarray]) -> None:
    dtype = arrays[0].dtype.newbyteorder("<")
    description = {"descr": dtype.str, "fortran_order": False, "shape": (sum(map(len, arrays)),)}
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, description)
        for array in arrays:
            member.write(array.astype(dtype, copy=False).data)


def _digest(body: list[Piece]) -> bytes:
    digest = hashlib.sha256()
    for piece in body:
        digest.update(piece)
    return digest.hexdigest().encode()


def _check_digest(data: bytes) -> None:
    if data[-_DIGEST_LENGTH:] == _digest([memoryview(data)[:-_DIGEST_LENGTH]]):
        return
    if b"onlinebayes" not in data[:512]:
        raise CheckpointError("This is not a saved onlinebayes model, or its start is damaged.")
    raise CheckpointError("The saved model is truncated or altered: its checksum does not match.")


def _unpack(data: bytes) -> dict[str, np.ndarray]:
    """Views of the members. Nothing is inflated, and sizes come from the bytes that are there."""
    pools = {}
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        name = member.filename.removesuffix(".npy")
        if member.compress_type != zipfile.ZIP_STORED or not (name in DTYPES or name == "header"):
            raise ValueError(f"unexpected member {name:.40}")
        lengths = _LOCAL_HEADER.unpack_from(data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        body = memoryview(data)[start : start + member.file_size]
        values = body[_NPY_PREFIX.size + _NPY_PREFIX.unpack_from(body)[0] :]
        dtype = np.dtype("uint8" if name == "header" else name)
        pools[name] = np.frombuffer(values, dtype.newbyteorder("<"))
    return pools
