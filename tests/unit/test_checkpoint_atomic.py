"""Whole files, one writer, no litter."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from onlinebayes.checkpoint import atomic
from onlinebayes.errors import CheckpointError


def test_the_path_is_used_as_given_and_links_and_modes_are_kept(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    atomic.write(path, b"one")
    path.chmod(0o600)
    link.symlink_to(path)
    atomic.write(str(link), b"two")
    assert atomic.read(path) == b"two"
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["link", "model"]


def test_promise_6_a_write_that_runs_out_of_room_keeps_the_last_file(tmp_path):
    path = tmp_path / "model.npz"
    atomic.write(path, b"good")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(CheckpointError, match="Cannot write"):
            atomic.write(path, bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"good"
    assert os.listdir(tmp_path) == ["model.npz"]


def test_promise_6_what_a_killed_writer_left_is_cleared(tmp_path):
    for litter in (".model.tmp", ".model.lock"):
        (tmp_path / litter).write_bytes(b"half of a long file")
    atomic.write(tmp_path / "model", b"new")
    assert (tmp_path / "model").read_bytes() == b"new"
    assert os.listdir(tmp_path) == ["model"]


def test_promise_6_writers_at_once_never_tear_the_file(tmp_path):
    path = tmp_path / "model"

    def write_and_read(number):
        atomic.write(path, bytes([number]) * 50_000)
        return atomic.read(path)

    with ThreadPoolExecutor(4) as pool:
        for data in pool.map(write_and_read, range(40)):
            assert data == data[:1] * 50_000


def test_a_claimed_file_refuses_other_writers(tmp_path):
    path = tmp_path / "model"
    with atomic.claim(path) as replace:
        replace(b"mine")
        with pytest.raises(CheckpointError, match="Another run"), atomic.claim(path):
            pass
        with pytest.raises(CheckpointError, match="Another run"):
            atomic.write(path, b"theirs")
    assert path.read_bytes() == b"mine"
    assert os.listdir(tmp_path) == ["model"]


def test_bad_paths_are_named(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "model", 3):
        with pytest.raises(CheckpointError):
            atomic.write(path, b"")
        with pytest.raises(CheckpointError):
            atomic.read(path)
