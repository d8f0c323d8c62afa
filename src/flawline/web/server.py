"""Runs a page under uvicorn, on a thread of its own."""

import socket
import threading
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from flawline.support.errors import FlawlineError

FAREWELL = 1  # seconds that the requests under way get when the server closes


class Server:
    """Answers from the moment that it is made until `close`."""

    def __init__(self, app: ASGIApp, host: str, port: int | None, *, usual_port: int = 0) -> None:
        # Bound here and not by uvicorn, which would end the process if the port were taken.
        self.socket = listen(host, port, usual_port=usual_port)
        self.port: int = self.socket.getsockname()[1]
        shown_host = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown_host}:{self.port}/"
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            workers=1,
            log_config=None,  # uvicorn's own would print requests among the JSON lines of `watch`
            log_level="error",
            proxy_headers=False,
            timeout_graceful_shutdown=FAREWELL,
        )
        self._uvicorn = uvicorn.Server(config)
        # Off the main thread, uvicorn leaves the signals to the command.
        self._thread = threading.Thread(target=self._uvicorn.run, args=([self.socket],), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """For a command that does nothing but serve: returns after Ctrl-C, with the server closed."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                self._thread.join(0.5)  # on Windows, Ctrl-C cannot break a wait that has no end
        self.close()

    def close(self) -> None:
        self._uvicorn.should_exit = True
        self._thread.join(FAREWELL + 2)  # a request that hangs on a disk must not hold up the exit


def listen(host: str, port: int | None, *, usual_port: int = 0) -> socket.socket:
    """A `port` that is taken is an error. With None it takes `usual_port`, or else a free one."""
    if port is not None:
        return _bound(host, port)
    try:
        return _bound(host, usual_port)
    except FlawlineError:
        return _bound(host, 0)


def _bound(host: str, port: int) -> socket.socket:
    # asyncio sends small replies without delay only if the socket names its protocol.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    # Reuse lets a restart take its port at once. On Windows it would let a second program share the port.
    listener.setsockopt(socket.SOL_SOCKET, getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR), 1)
    try:
        listener.bind((host, port))
        listener.listen()
    except OSError as error:
        listener.close()
        raise FlawlineError(f"Cannot serve the page on {host}:{port}: {error.strerror}") from error
    return listener
