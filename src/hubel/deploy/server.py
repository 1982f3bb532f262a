"""Opening the listening socket, and running the app with Uvicorn."""

import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import uvicorn
from starlette.types import ASGIApp

from hubel.deploy.app import make_app
from hubel.deploy.middleware import is_loopback
from hubel.errors import HubelError, UsageError
from hubel.inference.engines.base import run_in_batches
from hubel.inference.model import Model
from hubel.utils.logging import logger

SHUTDOWN_TIMEOUT_SECONDS = 30


@contextmanager
def open_listener(host: str, port: int, token: str | None) -> Iterator[socket.socket]:
    """Yield a socket that listens on `host` and `port`, preferring IPv4.

    Raises:
        UsageError: If `token` is invalid, or is None although `host` is not a loopback address.
        HubelError: If the address cannot be bound.
    """
    if token is not None and not (token.isascii() and token.isprintable() and " " not in token):
        raise UsageError("The token must consist of printable ASCII characters, without spaces.")
    try:
        candidates = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(candidates, key=lambda info: info[0] != socket.AF_INET)
        if token is None and not is_loopback(str(address[0])):
            raise UsageError(
                f"host={host} is reachable from other machines, so the server needs a token. Set "
                "HUBEL_TOKEN to a long random string, such as the output of `openssl rand -hex 16`."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise HubelError(
            f"Cannot listen on {host}:{port}: {error}. Pass another --port or --host."
        ) from error
    with listener:
        # Connections inherit this. Without it, Nagle's algorithm delays small responses by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


def run_server(model: Model, listener: socket.socket, token: str | None) -> None:
    """Serve `model` on `listener`. On an interrupt, finish the requests in progress and return."""
    _warm_up_engine(model)
    logger.info(f"Serving a model of {model.output_description}. Press Ctrl-C to stop.")
    run_app(make_app(model, token), listener)


def run_app(app: ASGIApp, listener: socket.socket, *, open_browser: bool = False) -> None:
    """Print the URL of `listener`, and serve `app` on it until the process is interrupted."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    host, port, *_ = listener.getsockname()
    if not is_loopback(host):
        logger.warning("The token and the inputs are sent unencrypted. Use an HTTPS reverse proxy.")
    url_host = f"[{host}]" if ":" in host else host
    url = f"http://{url_host}:{port}/"
    print(url, flush=True)
    if open_browser and is_loopback(host) and _has_desktop():
        # Some browser commands return only when their window is closed.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    server = uvicorn.Server(config)
    # Run in a new thread, because a notebook's main thread already has an event loop.
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(server.run, [listener])
        try:
            future.result()
        finally:
            server.should_exit = True


def _has_desktop() -> bool:
    """Without a display, `webbrowser` would start a text browser in the terminal."""
    has_display = sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))
    return has_display and sys.stderr.isatty()


def _warm_up_engine(model: Model) -> None:
    """The first batch is slow, both on all cores and in concurrent workers."""
    preprocessor = model.card.preprocessing
    for input_count in (1, model.predictor.batch_size + 1):
        inputs = np.ones((input_count, *preprocessor.shape), preprocessor.dtype)
        run_in_batches(model.engine, inputs, preprocessor.input_cost)
