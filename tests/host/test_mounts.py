"""Saving where the system or the mount lacks what Linux's own disks offer."""

import errno
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from onlinebayes.checkpoint import atomic
from onlinebayes.errors import CheckpointError
from tests.host.scripts import run


def refuse(number):
    def call(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return call


def save_in_each_way(path):
    atomic.write(path, b"one")
    atomic.write(path, b"two")
    assert atomic.read(path) == b"two"
    with atomic.claim(path) as write:
        write(b"three")
    assert atomic.read(path) == b"three"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_promise_6_without_locks_files_are_still_whole(tmp_path, monkeypatch, number):
    monkeypatch.setattr(filelock, "lock_descriptor", refuse(number))
    path = tmp_path / "model"
    save_in_each_way(path)

    def write_and_read(byte):
        atomic.write(path, bytes([byte]) * 50_000)
        return atomic.read(path)

    with ThreadPoolExecutor(4) as pool:
        assert all(data == data[:1] * 50_000 for data in pool.map(write_and_read, range(20)))


@pytest.mark.parametrize(("call", "number"), [("chmod", errno.EPERM), ("fsync", errno.EINVAL)])
def test_a_refused_call_is_done_without(tmp_path, monkeypatch, call, number):
    monkeypatch.setattr(os, call, refuse(number))
    save_in_each_way(tmp_path / "model")


@pytest.mark.parametrize(("fails", "kept"), [(stat.S_ISDIR, b"new"), (stat.S_ISREG, b"old")])
def test_failure_is_reported_just_when_the_old_file_stays(tmp_path, monkeypatch, fails, kept):
    path = tmp_path / "model"
    atomic.write(path, b"old")
    monkeypatch.setattr(os, "fsync", lambda fd: fails(os.fstat(fd).st_mode) and refuse(errno.EIO)())
    try:
        atomic.write(path, b"new")
        reported = b"new"
    except CheckpointError:
        reported = b"old"
    assert path.read_bytes() == reported == kept
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="cannot list open files")
def test_as_on_windows_an_open_file_is_neither_renamed_nor_removed(tmp_path, monkeypatch):
    def unless_open(real):
        def call(*paths, **options):
            opened = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
            if opened & set(map(str, paths)):
                raise PermissionError(errno.EACCES, "The file is in use")
            return real(*paths, **options)

        return call

    monkeypatch.setattr(os, "replace", unless_open(os.replace))
    monkeypatch.setattr(os, "unlink", unless_open(os.unlink))
    monkeypatch.delattr(os, "O_NOFOLLOW")
    monkeypatch.delattr(os, "fchmod")
    path = tmp_path / "model"
    save_in_each_way(path)
    with open(path, "rb") as reader:
        threading.Timer(0.1, reader.close).start()
        atomic.write(path, b"after the reader")
    assert path.read_bytes() == b"after the reader"


def test_saving_needs_no_fcntl(tmp_path):
    code = """
        import sys
        sys.modules["fcntl"] = None
        from onlinebayes.checkpoint import atomic
        atomic.write("model", b"whole")
    """
    run(code, cwd=tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model": b"whole"}
