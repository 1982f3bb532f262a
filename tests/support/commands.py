"""The `hubel` command, run in the test's own process."""

import io
import json
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import pytest


def run_hubel(*arguments):
    """Return the exit code and the output. With `--json`, `records` holds each parsed line."""
    from hubel.cli import main

    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["hubel", *map(str, arguments)]),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    output = stdout.buffer.getvalue().decode()
    return SimpleNamespace(
        exit_code=exit_info.value.code or 0,
        stdout=output,
        stderr=stderr.buffer.getvalue().decode(),
        records=list(map(json.loads, output.splitlines())) if "--json" in arguments else [],
    )
