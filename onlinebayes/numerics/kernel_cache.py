"""Compiled kernels on disk. The cache only saves time: if it fails, the kernel is compiled.

Numba dates a kernel by its own file, and so misses a change in a constant or a callee from another.
Here every kernel is dated by the whole package, and each signature has one file with a checksum.

Numba reads only from a folder that it can write. So `onlinebayes.precompile` fills another, the
*built* folder, which is read first.
"""

import contextlib
import hashlib
import os
import pickle
import tempfile
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

_NAME_DIGITS = 12  # of a hash in a file's name: short for Windows, and too long to collide
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PACKAGE = Path(__file__).parents[1]
_BUILT = Path(os.environ.get("ONLINEBAYES_KERNELS") or _PACKAGE / "__kernels__").absolute()
_building = False


def _source_stamp(package: Path) -> str:
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__", "__kernels__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            # An editor's lock file can be a link to nothing.
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb", 0) as source:
                digest.update(name.encode() + source.read())
    return digest.hexdigest()[:_NAME_DIGITS]


# Taken on import, so that it describes the code that runs even if an upgrade replaces the files.
_STAMP = _source_stamp(_PACKAGE)


def start_building() -> Path:
    """From now on, put every kernel that this process calls in the built folder, for any user."""
    global _building
    os.umask(0o022)
    _BUILT.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=_BUILT).close()
    _building = True
    return _BUILT


class _Unwritable(caching.InTreeCacheLocator):
    """The last resort, so that a user who can write nowhere still reads the built folder."""

    def ensure_cache_path(self) -> None:
        pass


class _Packer(caching.CompileResultCacheImpl):
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _Unwritable)  # type: ignore


class KernelCache(caching.FunctionCache):
    """Numba chooses the user's folder and packs the machine code; `_Folders` keeps it."""

    _impl_class = _Packer

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        own_stamp = self._impl.locator.get_source_stamp()  # all there is, in a zip or a frozen app
        name = self._impl.filename_base
        self._cache_file: Any = _Folders(
            _Files(_BUILT, f"{function.__module__.rpartition('.')[0]}.{name}", None),
            _Files(Path(self.cache_path), name, own_stamp),
        )

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(*() if _building else (OSError,)):
            super().save_overload(sig, data)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba's own first imports its whole compiler. Machine code needs only the runtime."""
        rtsys.initialize(target_context)
        with contextlib.suppress(Exception):  # rebuilding can raise anything
            return self._load_overload(sig, target_context)
        return None


class _Folders:
    """One kernel's files in the built folder, and in the user's own."""

    def __init__(self, built: "_Files", own: "_Files") -> None:
        self._built = built
        self._own = own
        self.flush = own.flush

    def load(self, key: Any) -> Any:
        if (compiled := self._built.load(key)) is None:
            compiled = self._own.load(key)
            if _building and compiled is not None:
                self._built.save(key, compiled)
        return compiled

    def save(self, key: Any, compiled: Any) -> None:
        if _BUILT.is_dir() and not _building:
            warnings.warn(
                f"The kernel {self._built.kernel_name} was compiled, as {_BUILT} has none for "
                "this model, version and processor. Run python -m onlinebayes.precompile again, "
                "and give it a script that fits your model.",
                RuntimeWarning,
                stacklevel=1,
            )
        (self._built if _building else self._own).save(key, compiled)


class _Files:
    """One kernel's files. There is no index for processes that compile at once to muddle."""

    def __init__(self, folder: Path, kernel_name: str, own_stamp: Any) -> None:
        self._folder = folder
        self.kernel_name = kernel_name
        self._own_stamp = own_stamp

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, packed = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(packed).digest() != checksum:  # damaged machine code would crash
            return None
        saved_for, compiled = pickle.loads(packed)
        return compiled if saved_for == (key, self._own_stamp) else None

    def save(self, key: Any, compiled: Any) -> None:
        self._remove_stale_files()
        packed = serialize.dumps(((key, self._own_stamp), compiled))
        temporary = self._folder / f"{uuid.uuid4().hex}.{_STAMP}.nbc"
        try:
            temporary.write_bytes(hashlib.sha256(packed).digest() + packed)
            temporary.replace(self._path(key))
        finally:
            temporary.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self._folder.glob(f"{self.kernel_name}.*.nbc"):
            path.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        variant = repr((key, numba.__version__, numba.config.BOUNDSCHECK))  # type: ignore[attr-defined]
        digest = hashlib.sha256(variant.encode()).hexdigest()[:_NAME_DIGITS]
        return self._folder / f"{self.kernel_name}.{digest}.{_STAMP}.nbc"

    def _remove_stale_files(self) -> None:
        """The folder serves only our source, so every kernel in it is ours."""
        for path in self._folder.glob("*.nb[ci]"):
            if _STAMP not in path.name:
                with contextlib.suppress(OSError):
                    path.unlink()
