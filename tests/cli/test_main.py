import errno
import socket
from pathlib import Path

import pytest
from support.images import write_class_directories
from support.processes import run_python
from support.training import QUICK_FLAGS

import hubel
from hubel.cli.app import app

COMMAND_NAMES = [command.name for command in app.registered_commands]
SCREEN_HEIGHT = 36


def test_the_package_exports_exactly_the_public_names():
    assert dir(hubel) == [
        *("Callback", "HubelError", "Model", "Prediction", "Recipe", "TrainerState"),
        *("attack", "audit", "calibrate", "compare", "explain"),
        *("export", "fool", "inspect", "label", "load", "read_image", "serve", "train"),
    ]


@pytest.mark.parametrize("name", dir(hubel))
def test_each_public_name_is_callable(name):
    assert callable(getattr(hubel, name))


def test_a_script_needs_no_main_guard():
    write_class_directories(Path("data"), {"disc": 3, "cross": 3})
    script = "import hubel\nprint(hubel.train('data', scratch=True, size=8, epochs=1))"
    Path("script.py").write_text(script)
    assert run_python("script.py").stdout == "<hubel.Model of 2 classes: cross, disc>\n"


@pytest.mark.parametrize("command_name", COMMAND_NAMES)
def test_help_fits_one_screen(run_command, monkeypatch, command_name):
    monkeypatch.setenv("COLUMNS", "80")
    result = run_command(command_name, "--help")
    assert result.exit_code == 0
    assert len(result.stdout.splitlines()) <= SCREEN_HEIGHT


def test_the_command_list_truncates_no_summary(run_command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in run_command("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], {"torch", "numpy", "PIL", "pydantic"}),
        # Typer itself imports Pydantic before it runs a subcommand.
        (["train", "--help"], {"torch", "numpy", "PIL"}),
    ],
)
def test_help_imports_no_heavy_module(arguments, forbidden_modules):
    process = run_python("-X", "importtime", "-m", "hubel", *arguments)
    assert process.returncode == 0
    assert forbidden_modules.isdisjoint(process.stderr.split())


def test_version_is_printed(run_command):
    assert run_command("--version").stdout == f"hubel {hubel.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["train", "nowhere"], 1, "nowhere does not exist. Expected"),
        (["train", "empty"], 1, "Found no images or videos or recordings or texts in empty. "),
        (["train", "one/disc"], 1, "no class directories"),
        (["train", "one", *QUICK_FLAGS], 1, "1 class (disc)"),
        (["train", "one", "--time", "soon"], 2, "such as 90s"),
        (["train", "one", "--effort", "huge"], 2, "huge"),
        (["train", "one", "--task", "dance"], 2, "expected one of label, multilabel"),
        (["train", "one", "--medium", "smell"], 2, "expected one of image, video"),
        (["train", "one", "--device", "abacus"], 2, "Use --device cpu"),
        (["train", "one", "--out", "one/model"], 2, "never writes into a dataset"),
        (["evaluate", "empty", "one", "--recall", "disc"], 2, "as in cat=0.95"),
        (["predict", "empty", "x.png"], 1, "contains no model"),
        (["predict", "empty", "x.png", "--out", "x.txt"], 2, ".csv or .jsonl"),
        (["predict", "no-such-model", "x.png"], 1, "no-such-model"),
    ],
)
def test_an_error_is_one_line_and_leaves_no_file(run_command, arguments, exit_code, message):
    write_class_directories(Path("one"), {"disc": 2})
    Path("empty").mkdir()
    result = run_command(*arguments)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert message in result.stderr.splitlines()[-1]
    assert sorted(path.name for path in Path().iterdir()) == ["empty", "one"]


def test_a_full_disk_names_the_remedy(run_command, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(hubel, "train", raise_disk_full)
    result = run_command("train", "data")
    assert result.exit_code == 1
    assert "hubel cache --clear" in result.stderr


@pytest.mark.slow
def test_a_failed_download_names_the_alternatives(tmp_path):
    write_class_directories(Path("data"), {"disc": 2, "cross": 2})
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        endpoint = "http://{}:{}".format(*closed_port.getsockname())
        process = run_python(
            "-m", "hubel", "train", "data", HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path / "hub")
        )
    assert process.returncode == 1
    assert "weights file" in process.stderr
    assert "--scratch" in process.stderr
    assert "Retrying" not in process.stderr
