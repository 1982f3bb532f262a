"""Running an ASGI app in a thread of the test process, which is faster than a subprocess."""

import socket
import threading
from contextlib import contextmanager

import uvicorn


@contextmanager
def serve_app(app):
    """Yield the URL of `app`."""
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()
