"""Every way in which the system asks a program to end leaves the fault coil on."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")  # each system has some of them
CONSOLE_CLOSE, CONSOLE_SHUTDOWN = 2, 6  # Windows console events; Ctrl-C and Ctrl-Break come as signals


@contextmanager
def stopping(stop: threading.Event) -> Iterator[None]:
    """Within the block, a request to end sets `stop`, and the process lives until the block is left."""
    finished = threading.Event()
    with ExitStack() as stack:
        for number in (getattr(signal, name) for name in SIGNALS if hasattr(signal, name)):
            if number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN:
                continue  # started with nohup, to outlive its terminal
            before = signal.signal(number, lambda *_: stop.set())
            stack.callback(signal.signal, number, before)
        if sys.platform == "win32":
            handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(console_handler(stop, finished))
            ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
            stack.callback(ctypes.windll.kernel32.SetConsoleCtrlHandler, handler, False)
        stack.callback(finished.set)
        yield


def console_handler(stop: threading.Event, finished: threading.Event) -> Callable[[int], bool]:
    """Windows ends the process as soon as the handler returns, so the handler waits for the outputs."""

    def handle(event: int) -> bool:
        if event not in (CONSOLE_CLOSE, CONSOLE_SHUTDOWN):
            return False
        stop.set()
        return finished.wait()

    return handle
