"""The saved format: exact round trips, and refusal of everything else."""

import hashlib
import io
import json
import struct
import tracemalloc
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from onlinebayes.checkpoint.archive import pack
from onlinebayes.checkpoint.format import VERSION, dumps, loads
from onlinebayes.checkpoint.pools import DTYPES
from onlinebayes.checkpoint.schema import RECORDS
from onlinebayes.errors import CheckpointError
from onlinebayes.records import saved

fuzz = settings(max_examples=200, deadline=None, derandomize=True, database=None)


RECORDS["box"] = {"content": "any"}
RECORDS["pair"] = {"left": "any", "right": "any"}


@saved("box")
@dataclass
class Box:
    content: Any
    cache: Any = field(default=None, init=False)


@saved("pair")
class Pair(NamedTuple):
    left: Any
    right: Any


def exact(value):
    """A form in which equality means the same types and the same bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.flags.f_contiguous, value.tobytes()
    if isinstance(value, float):
        return struct.pack("d", value)
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    if isinstance(value, dict):
        return dict, exact(list(value.items()))
    return (Box, exact(value.content)) if isinstance(value, Box) else (type(value), value)


def sealed(tree, version=VERSION):
    """A file with a sound digest around any header."""
    header = json.dumps({"format": "onlinebayes", "version": version, "tree": tree})
    return b"".join(pack(header.encode(), {"float64": [np.arange(6.0)]}))


any_array = arrays.arrays(
    st.sampled_from(sorted(DTYPES)), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
)
keys = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.binary(max_size=3)
trees = st.recursive(
    keys | st.floats() | st.frozensets(keys) | any_array | any_array.map(np.transpose),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(keys, inner, max_size=3)
        | st.builds(Box, inner)
        | st.builds(Pair, inner, inner)
    ),
    max_leaves=8,
)
words = st.sampled_from(
    [
        *("array", "object", "list", "dict", "set", "scalar", "generator", "int", "float", "bytes"),
        *("float64", "object_", "F", "C", "box", "content", "bit_generator", "PCG64"),
    ]
)
headers = st.recursive(
    words | st.integers() | st.floats() | st.none(),
    lambda inner: (
        st.builds(lambda tag, rest: [tag, *rest], words, st.lists(inner, max_size=3))
        | st.lists(inner, max_size=3)
        | st.dictionaries(words, inner, max_size=2)
    ),
    max_leaves=10,
)


@fuzz
@given(trees)
def test_promise_5_any_tree_comes_back_bit_for_bit(tree):
    data = dumps(tree)
    assert exact(loads(data)) == exact(tree)
    assert dumps(loads(data)) == data


def test_promise_5_scalars_generators_and_views_survive():
    rng = np.random.default_rng(1)
    rng.integers(10, dtype=np.uint32)  # leaves half a word buffered
    scalars = [10**5000, np.float32(0.1), np.int8(3), np.True_, -0.0]
    view = np.arange(12.0).reshape(3, 4)[:, 1::2]
    copy, same_scalars, same_view = loads(dumps((rng, scalars, view)))
    assert np.array_equal(*(g.integers(10**9, size=5, dtype=np.uint32) for g in (copy, rng)))
    assert exact(same_scalars) == exact(scalars)
    assert np.array_equal(same_view, view)
    assert same_view.flags.writeable and same_view.flags.aligned and same_view.flags.c_contiguous


def test_caches_are_left_out_and_strangers_refused():
    box = Box(1)
    box.cache = object()
    assert loads(dumps(box)).cache is None
    for stranger in (object(), np.array(["text"]), print):
        with pytest.raises(CheckpointError, match="cannot be saved"):
            dumps(stranger)


def test_promise_7_numpy_reads_the_file_without_pickle():
    data = dumps([np.ones(2), np.arange(3), np.zeros((1, 2))])
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        assert archive.files == ["header", "float64", "int64"]
        assert archive["float64"].tolist() == [1, 1, 0, 0]
        assert json.loads(archive["header"].tobytes())["version"] == VERSION


def test_promise_6_every_flipped_byte_and_every_truncation_is_refused():
    data = dumps({"a": np.arange(5.0), "b": "text"})
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        for damaged in (flipped, data[:at], data + data[: at + 1]):
            with pytest.raises(CheckpointError):
                loads(damaged)


@pytest.mark.parametrize(
    "tree",
    [
        ["array", "float64", [10**9], "C"],
        ["array", "int64", [10**6, 10**6], "C"],
        ["list", [["array", "float64", [6], "C"]] * 2],
    ],
)
def test_promise_10_a_header_that_claims_too_much_takes_no_memory(tree):
    data = sealed(tree)
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match="claims more"):
            loads(data)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [[-1], [-2, -3], [0, 10**12], [2**62, 4], [1.5], "6"])
def test_promise_10_an_array_needs_a_sane_shape(shape):
    with pytest.raises(CheckpointError):
        loads(sealed(["array", "float64", shape, "C"]))


def test_promise_7_a_generator_that_would_stand_still_is_refused():
    rng = np.random.default_rng(0)
    rng.bit_generator.state |= {"state": {"state": 0, "inc": 0}}
    assert rng.random() == rng.random()
    with pytest.raises(CheckpointError, match="even increment"):
        loads(dumps(rng))


def test_promise_7_unknown_classes_and_versions_are_named():
    with pytest.raises(CheckpointError, match=r"os\.system"):
        loads(sealed(["object", "os.system", {"command": "true"}]))
    with pytest.raises(CheckpointError, match="version 99"):
        loads(sealed(None, version=99))
    with pytest.raises(CheckpointError, match="not a valid"):
        loads(b"".join(pack(b"[" * 100_000, {})))


def assert_loads_or_is_refused(data):
    try:
        loads(data)
    except Exception as error:
        assert type(error) is CheckpointError


@fuzz
@given(headers)
def test_promise_7_any_header_gives_a_tree_or_our_error(tree):
    assert_loads_or_is_refused(sealed(tree))


@fuzz
@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=6))
def test_promise_7_damage_under_a_fresh_digest_gives_a_tree_or_our_error(edits):
    body = bytearray(dumps(Box([np.arange(4.0), np.random.default_rng(0)]))[:-64])
    for at, value in edits:
        body[at % len(body)] = value
    assert_loads_or_is_refused(bytes(body) + hashlib.sha256(body).hexdigest().encode())
