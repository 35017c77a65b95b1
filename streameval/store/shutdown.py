"""Close the publishers however the process ends gracefully, and then let it end as it would have.

| The process ends by | They are closed by |
|---|---|
| returning, or `sys.exit` | `atexit` |
| returning, in a `multiprocessing` worker, which skips `atexit` | a finalizer |
| a SIGTERM that nothing else handles | a handler, which then dies of that signal |
| raising a signal that it has handled, as uvicorn does | a wrapper of `signal.raise_signal` |

A handler cannot serve the last case: uvicorn puts back the handler that it found before the app was imported.
"""

import atexit
import ctypes
import logging
import multiprocessing.util
import os
import signal
import socket
import threading
import time
import weakref
from functools import cache, wraps
from typing import Protocol

PATIENCE = 20  # Seconds for which a store that does not answer can put off death by a signal.
HANDLER_PATIENCE = 1  # Seconds after which a SIGTERM is handled without the main thread.

log = logging.getLogger("streameval.store")


class Closable(Protocol):
    def close_at_exit(self, patience: float | None) -> None: ...

    def restart_in_child(self) -> None: ...


_open: set[Closable] = set()
_alarm: list[socket.socket] = []  # Python writes the number of each signal to the second as it arrives.
_forking = threading.local()


def register(publisher: Closable) -> None:
    _open.add(publisher)
    _wrap_raise_signal()
    try:
        _handle_sigterm()
    except ValueError:  # Only the main thread may set a handler.
        log.warning(
            "%r was started outside the main thread, so SIGTERM would lose its last rows. Start it in the"
            " main thread, or run this line there: signal.signal(signal.SIGTERM, lambda *_: sys.exit())",
            publisher,
        )


def unregister(publisher: Closable) -> None:
    _open.discard(publisher)


def _close_all(patience: float | None = None) -> None:
    for publisher in list(_open):
        publisher.close_at_exit(patience)


def _would_die_of(number: int) -> bool:
    """The first process of a container ignores the signals that it does not handle."""
    return signal.getsignal(number) is signal.SIG_DFL and os.getpid() != 1


@cache
def _wrap_raise_signal() -> None:
    raise_signal = signal.raise_signal

    @wraps(raise_signal)
    def close_and_raise(number: int, /) -> None:
        if number in (signal.SIGTERM, signal.SIGINT) and _would_die_of(number):
            _close_before_dying(number)
        raise_signal(number)

    signal.raise_signal = close_and_raise  # type: ignore[assignment]


def _close_before_dying(number: int) -> None:
    """A supervisor and a terminal may each send the signal; the second must not cut the writes short."""
    _set_action(number, signal.SIG_IGN)
    try:
        _close_all(PATIENCE)
    finally:
        _set_action(number, signal.SIG_DFL)


def _set_action(number: int, action: signal.Handlers) -> None:
    """Unlike `signal.signal`, works in any thread."""
    ctypes.pythonapi.PyOS_setsig(number, ctypes.c_void_p(action.value))


def _handle_sigterm() -> None:
    if not _would_die_of(signal.SIGTERM):
        return
    signal.signal(signal.SIGTERM, _on_sigterm)
    if not _alarm:
        _alarm.extend(socket.socketpair())
        _alarm[1].setblocking(False)
        if (taken := signal.set_wakeup_fd(_alarm[1].fileno(), warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(taken)  # An event loop needs it.
        else:
            threading.Thread(target=_watch, args=(_alarm[0],), name="streameval-sigterm", daemon=True).start()


def _is_handler() -> bool:
    return signal.getsignal(signal.SIGTERM) is _on_sigterm


def _on_sigterm(*_: object) -> None:
    # A later handler may call the one that it replaced, as Lightning's does. Ending is then up to it.
    if _is_handler():
        _close_before_dying(signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)


def _watch(alarm: socket.socket) -> None:
    """Python runs handlers only between bytecodes, so a main thread that is deep in C would never die."""
    while numbers := alarm.recv(64):
        if signal.SIGTERM in numbers and _is_handler():
            time.sleep(HANDLER_PATIENCE)
            _on_sigterm()


def _before_fork() -> None:
    """A child forgets the signals that came before it began to run, so they are held back until it has."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    try:
        if _alarm and (other := signal.set_wakeup_fd(-1)) != _alarm[1].fileno():
            signal.set_wakeup_fd(other)
        while _alarm:
            _alarm.pop().close()
        if _is_handler():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for publisher in list(_open):
            publisher.restart_in_child()
        if _open:
            _handle_sigterm()
    finally:
        _after_fork()


def _close_when_worker_ends(_: object = None) -> None:
    """A forked `multiprocessing` worker runs only the finalizers that it made itself."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


# Exit hooks run last to first, and weakref's, which its first use registers, closes clients' sessions.
weakref.finalize(Closable, lambda: None)
atexit.register(_close_all)
_close_when_worker_ends()
multiprocessing.util.register_after_fork(Closable, _close_when_worker_ends)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
