"""The one format of saved models: a tree of objects, as an `archive` with a header of JSON."""

import json
from typing import Any

from onlinebayes import on_demand
from onlinebayes.checkpoint import archive, migrations, trusted
from onlinebayes.checkpoint.atomic import Piece
from onlinebayes.checkpoint.objects import build_checked_object, build_object
from onlinebayes.checkpoint.plain import Build, Record, map_records
from onlinebayes.checkpoint.pools import PoolReader, Pools
from onlinebayes.checkpoint.tree import flatten, restore
from onlinebayes.errors import CheckpointError, reported_as_invalid

VERSION = 2

_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def dumps(tree: Any) -> bytes:
    """Equal trees give equal bytes."""
    return b"".join(pieces(tree))


def pieces(tree: Any) -> list[Piece]:
    """The same in pieces, which share memory with the tree's arrays: write them at once."""
    pools: Pools = {}
    header = {"format": "onlinebayes", "version": VERSION, "tree": flatten(tree, pools)}
    return archive.pack(_JSON.encode(header).encode(), pools)


def loads(data: bytes) -> Any:
    """The tree, with arrays of its own. Anything amiss is a `CheckpointError`."""
    on_demand.import_all()
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise CheckpointError(f"A saved model is bytes, not {type(data).__name__}.")
    data = bytes(data)
    with reported_as_invalid():
        text, pools = archive.unpack(data)
        header = json.loads(text)
        build = build_object if trusted.knows(data) else build_checked_object
        return _objects(header["version"], header["tree"], PoolReader(pools), build)


def _objects(version: Any, description: Any, pools: PoolReader, build: Build) -> Any:
    if version == VERSION:
        return restore(description, pools, build)
    if version == 1:
        old_tree = restore(description, pools, Record)
        return map_records(migrations.from_version_1(old_tree), build)
    raise CheckpointError(
        f"The file has format version {version!r:.20}, and this onlinebayes reads versions up to "
        f"{VERSION}. Open it with the release that wrote it, or a later one."
    )
