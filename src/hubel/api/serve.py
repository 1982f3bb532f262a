"""`hubel.serve`."""

import os

from hubel.api.load import resolve_model
from hubel.inference.model import Model
from hubel.utils.extras import require_extra
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call


@isolate_call
def serve(
    model: Model | PathArgument,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    token: str | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> None:
    """Serve predictions and a demo page over HTTP until the process is interrupted.

    Args:
        model: A model, or anything that `hubel.load` accepts.
        host: The address to listen on. Any address other than loopback requires a token.
        port: The TCP port, or 0 for any free one.
        token: The bearer token that clients must send. By default, `$HUBEL_TOKEN`.
        device: As in `hubel.load`.
        precision: As in `hubel.load`.

    Raises:
        UsageError: If `host` requires a token and there is none.
        HubelError: If the `serve` extra is missing, or the port is not available.
    """
    require_extra("serve", "fastapi", "fastapi_offline", "prometheus_client", "uvicorn")

    from hubel.deploy.server import open_listener, run_server

    token = token or os.environ.get("HUBEL_TOKEN") or None
    with open_listener(host, port, token) as listener:
        run_server(resolve_model(model, device, precision), listener, token)
