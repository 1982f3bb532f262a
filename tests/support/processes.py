"""Subprocesses."""

import os
import subprocess
import sys
from contextlib import contextmanager


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@contextmanager
def start_server(model, *flags):
    """Yield the process, with the server's address as `url`."""
    command = [sys.executable, "-m", "hubel", "serve", model, "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = process.stdout.readline().strip()
            yield process
        finally:
            process.kill()
