"""`hubel serve`."""

from contextlib import suppress
from typing import Annotated

import hubel
from hubel.cli import options
from hubel.cli.options import create_option


def run_serve(
    model: options.ModelArgument,
    host: options.HostOption = "127.0.0.1",
    port: options.PortOption = 8000,
    token: Annotated[
        str | None,
        create_option(
            "--token",
            "SECRET",
            "The token that clients must send. Set HUBEL_TOKEN instead to keep it out of the "
            "process list.",
        ),
    ] = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
) -> None:
    """Serve predictions over HTTP, with a web page for testing."""
    with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop a server.
        hubel.serve(model, host, port, token=token, device=device, precision=precision)
