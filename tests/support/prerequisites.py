"""What the tests need besides Python packages. `make test` runs this file before pytest."""

import argparse
import os
import shutil
import subprocess
import sys

CHROMIUM_COMMANDS = ("chromium", "chromium-browser", "google-chrome")


class MissingPrerequisiteError(Exception):
    """A program that the tests need is not installed."""


def find_chromium():
    """Return the path of the executable in HUBEL_CHROMIUM, or else on PATH, or None."""
    configured = os.environ.get("HUBEL_CHROMIUM")
    commands = [configured] if configured else CHROMIUM_COMMANDS
    return next(filter(None, map(shutil.which, commands)), None)


def require_chromium():
    """Return the path of Chromium, or raise an error that says how to install it."""
    if path := find_chromium():
        return path
    if configured := os.environ.get("HUBEL_CHROMIUM"):
        raise MissingPrerequisiteError(f"HUBEL_CHROMIUM={configured!r} is not an executable.")
    raise MissingPrerequisiteError(
        "The browser tests need Chromium. Install it (on Debian: sudo apt-get install chromium), "
        "or set HUBEL_CHROMIUM to the path of a Chromium or Chrome executable."
    )


def install_chromium():
    """Install Chromium if it is missing and this user can run apt-get."""
    is_missing = not os.environ.get("HUBEL_CHROMIUM") and not find_chromium()
    if is_missing and shutil.which("apt-get") and os.geteuid() == 0:
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for arguments in (["update"], ["install", "--yes", "--no-install-recommends", "chromium"]):
            # apt-get prints its own errors, and `require_chromium` reports the outcome.
            subprocess.run(["apt-get", "-qq", *arguments], env=environment, check=False)
    require_chromium()


def download_weights():
    """Put every pretrained file that the tests load into the Hugging Face cache."""
    from hubel.nn.backbones.weights import PINNED_REVISIONS, download_file

    remedy = "The tests need them: connect to the network and run `make test` again."
    for repository in (*PINNED_REVISIONS, "timm/resnet18.a1_in1k"):
        download_file(repository, "model.safetensors", remedy)
    download_file("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json", remedy)


def main():
    actions = {"chromium": install_chromium, "weights": download_weights}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prerequisite", choices=actions)
    try:
        actions[parser.parse_args().prerequisite]()
    except MissingPrerequisiteError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
