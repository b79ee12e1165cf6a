"""SIGTERM, held back from any thread until every run that has a checkpoint has saved.

Python lets only the main thread set a handler, and runs it only there. So while such runs last, the
system's handler is a few machine instructions that set a flag. Then the host's own is put back.
"""

import contextlib
import ctypes
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from onlinebayes.numerics.forks import in_every_child

_SIGACTION_BYTES = 512  # more than any system's `struct sigaction`, which we only save and restore

_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)

_received = ctypes.c_int(0)
_host_action = ctypes.create_string_buffer(_SIGACTION_BYTES)
_runs: list[int] = []  # the thread of each
_runs_changed = threading.Condition()


@contextlib.contextmanager
def held_sigterm() -> Iterator[Callable[[], bool]]:
    """Yield a test of whether SIGTERM has come. The last run to leave delivers it."""
    # Windows ends a process without a signal.
    if os.name != "posix" or signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
        yield lambda: False
        return
    with _runs_changed:
        if not _runs:
            _libc().sigaction(signal.SIGTERM, None, _host_action)
            _set_handler(signal.SIGTERM, _flag_setter()[0])
        _runs.append(threading.get_ident())
    try:
        yield lambda: bool(_received.value)
    finally:
        _leave()


def _leave() -> None:
    with _runs_changed:
        _runs.remove(threading.get_ident())
        if _runs:
            # A run that was cut short must not return to its caller while the others save.
            _runs_changed.wait_for(lambda: not _received.value)
            return
        received = _restore_host_handler()
        _runs_changed.notify_all()
        if received and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            os.kill(os.getpid(), signal.SIGTERM)
            raise SystemExit(128 + signal.SIGTERM)  # a container's first process survives that
    if received:
        os.kill(os.getpid(), signal.SIGTERM)


def _restore_host_handler() -> bool:
    """Whether the signal came meanwhile."""
    if _get_handler(signal.SIGTERM) == _flag_setter()[0]:  # or else the host has set a new one
        _libc().sigaction(signal.SIGTERM, _host_action, None)
    received = bool(_received.value)
    _received.value = 0
    return received


@functools.cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


@functools.cache
@global_compiler_lock
def _flag_setter() -> tuple[int, Any]:
    """The address of `void handler(int number) { received = number; }`, and what keeps it alive.

    A Python callback would not do: a signal can come in the middle of the interpreter's own work.
    """
    integer = ir.IntType(32)
    module = ir.Module()
    handler = ir.Function(module, ir.FunctionType(ir.VoidType(), [integer]), "handler")
    builder = ir.IRBuilder(handler.append_basic_block())
    flag = builder.inttoptr(ir.IntType(64)(ctypes.addressof(_received)), integer.as_pointer())
    builder.store(handler.args[0], flag)
    builder.ret_void()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine.get_function_address("handler"), engine


def _forget_other_threads() -> None:
    global _runs_changed
    _runs_changed = threading.Condition()
    if _runs and threading.get_ident() not in _runs:
        _runs.clear()
        if _restore_host_handler():
            signal.raise_signal(signal.SIGTERM)
    _runs[:] = [thread for thread in _runs if thread == threading.get_ident()]


in_every_child(_forget_other_threads)
