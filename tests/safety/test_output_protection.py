"""No command discards a user's changes to an output file."""

import shutil
from pathlib import Path

import pytest

import hubel
from hubel.analysis.comparison import runner
from hubel.errors import HubelError, UsageError
from hubel.inference.predictor import Predictor
from hubel.utils.outputs import OutputWriter, write_output

pytestmark = pytest.mark.usefixtures("data_and_model")

IMAGE_PATH = "data/disc/0.png"
USER_EDIT = b"edited by the user"
ATTACK_COMMAND = "attack model data --out out --method fgsm --epsilon 0.5 --count 6 --no-damage"
FOOL_COMMAND = "fool model --out out --method pixels --label disc --tries 8"
COMPARE_COMMAND = "compare data --out out --method linear"


@pytest.mark.parametrize(
    ("command_line", "output_pattern"),
    [
        ("predict model data --out out.csv", "out.csv"),
        ("predict model data --out out.jsonl", "out.jsonl"),
        ("evaluate model data --mistakes out.csv", "out.csv"),
        ("evaluate model data --report out.html", "out.html"),
        (f"explain model {IMAGE_PATH} --out out.png", "out.png"),
        ("inspect model --out out.png", "out.png"),
        (f"filter {IMAGE_PATH} --kernel box --out out.png", "out.png"),
        (f"filter {IMAGE_PATH} --kernel box --out out", "out/*.png"),
        (ATTACK_COMMAND, "out/index.html"),
        (ATTACK_COMMAND, "out/fgsm/*/*.png"),
        (FOOL_COMMAND, "out/index.html"),
        (FOOL_COMMAND, "out/pixels/*.png"),
        (COMPARE_COMMAND, "out/results.csv"),
        ("export model --out out.onnx", "out.onnx"),
    ],
)
def test_replacing_a_modified_output_requires_overwrite(run_command, command_line, output_pattern):
    arguments = command_line.split()
    assert run_command(*arguments).exit_code == 0
    assert run_command(*arguments).exit_code == 0
    path = min(Path().glob(output_pattern))
    modified_content = path.read_bytes() + USER_EDIT
    path.write_bytes(modified_content)

    result = run_command(*arguments)
    assert result.exit_code == 2
    assert "--overwrite" in result.stderr
    assert path.read_bytes() == modified_content

    assert run_command(*arguments, "--overwrite").exit_code == 0
    assert not path.read_bytes().endswith(USER_EDIT)


@pytest.mark.parametrize("file_name", ["best.toml", "plot.png", "index.html"])
def test_compare_checks_every_output_before_training(file_name):
    Path("out").mkdir()
    Path("out", file_name).write_bytes(USER_EDIT)
    with pytest.raises(UsageError, match="overwrite=True"):
        hubel.compare("data", "out", methods="linear")
    assert [path.name for path in Path("out").iterdir()] == [file_name]


def test_audit_replaces_a_table_only_with_out_and_overwrite(run_command):
    arguments = ["audit", "data", "--effort", "fast"]
    for name in ("out.csv", "data-audit.csv", "out.html"):
        Path(name).write_bytes(USER_EDIT)
    assert run_command(*arguments, "--report", "out.html").exit_code == 2
    assert run_command(*arguments, "--out", "out.csv", "--json").records[0]["table"] == "out-2.csv"
    assert run_command(*arguments, "--report", "out.html", "--overwrite").exit_code == 0
    assert Path("data-audit.csv").read_bytes() == Path("out.csv").read_bytes() == USER_EDIT
    assert Path("out.html").read_bytes() != USER_EDIT
    with pytest.raises(UsageError, match="overwrite=True"):
        hubel.audit("data", effort="fast").write_labels("out.csv")
    assert run_command(*arguments, "--out", "out.csv", "--overwrite").exit_code == 0
    assert Path("out.csv").read_text().startswith("path,label")


def test_write_mistakes_requires_overwrite():
    evaluation = hubel.load("model").evaluate("data")
    Path("out.csv").write_bytes(USER_EDIT)
    with pytest.raises(UsageError, match="overwrite=True"):
        evaluation.write_mistakes("out.csv")
    evaluation.write_mistakes("out.csv", overwrite=True)
    assert Path("out.csv").read_text().startswith("path,label,predicted")


def test_demo_keeps_modified_files(run_command, monkeypatch):
    def copy_model(data, output_directory, **fields):
        shutil.copytree("model", output_directory, dirs_exist_ok=True)
        return hubel.load(output_directory)

    monkeypatch.setattr(hubel, "train", copy_model)
    assert run_command("demo").exit_code == 0
    assert run_command("demo", "--json").records[0]["model"] == "hubel-demo"
    for name in ("split.csv", "digits/7/7.png"):
        path = Path("hubel-demo", name)
        original_content = path.read_bytes()
        path.write_bytes(USER_EDIT)
        assert run_command("demo").exit_code == 2
        assert path.read_bytes() == USER_EDIT
        assert run_command("demo", "--overwrite").exit_code == 0
        assert path.read_bytes() == original_content


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_predict_keeps_the_earlier_result_when_every_input_fails(run_command, options):
    Path("broken.png").write_bytes(b"not an image")
    run_command("predict", "model", "data", "--out", "out.csv")
    expected = Path("out.csv").read_bytes()
    assert (
        run_command("predict", "model", "broken.png", "--out", "out.csv", *options).exit_code == 1
    )
    assert Path("out.csv").read_bytes() == expected
    assert (
        run_command("predict", "model", "broken.png", "--out", "new.csv", *options).exit_code == 1
    )
    assert "broken.png" in Path("new.csv").read_text()


def test_compare_keeps_the_earlier_result_when_every_method_fails(monkeypatch):
    hubel.compare("data", "out", methods="linear")
    expected = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr(
        runner, "run_method", lambda method, _: runner.report_failure(method.name, ValueError())
    )
    assert not hubel.compare("data", "out", methods="linear").ranked
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == expected


def test_an_edit_during_the_run_keeps_both_versions(run_command, monkeypatch):
    run_command("predict", "model", "data", "--out", "out.csv")
    expected = Path("out.csv").read_bytes()
    decode = Predictor.decode

    def edit_and_decode(*arguments):
        Path("out.csv").write_bytes(USER_EDIT)
        return decode(*arguments)

    monkeypatch.setattr(Predictor, "decode", edit_and_decode)
    result = run_command("predict", "model", "data", "--out", "out.csv")
    assert result.exit_code == 1
    assert "out-2.csv" in result.stderr
    assert Path("out.csv").read_bytes() == USER_EDIT
    assert Path("out-2.csv").read_bytes() == expected


def test_a_conflict_does_not_prevent_the_remaining_outputs():
    Path("a.txt").write_bytes(USER_EDIT)
    with pytest.raises(HubelError, match=r"a-2\.txt"), OutputWriter("test") as writer:
        for name, content in [("a.txt", b"1"), ("a.txt", b"2"), ("b.txt", b"3")]:
            writer.write_bytes(Path(name), content)
    contents = {path.name: path.read_bytes() for path in Path().glob("*.txt")}
    assert contents == {"a.txt": USER_EDIT, "a-2.txt": b"2", "b.txt": b"3"}


@pytest.mark.parametrize("existing_content", [b"", b"new"])
def test_an_empty_or_identical_file_needs_no_record(existing_content):
    Path("out.txt").write_bytes(existing_content)
    write_output(Path("out.txt"), b"new", "test")
    assert Path("out.txt").read_bytes() == b"new"


def test_records_are_per_command_and_survive_clearing_the_cache(run_command, empty_cache):
    write_output(Path("out.txt"), b"1", "predict")
    assert run_command("cache", "--clear").exit_code == 0
    with pytest.raises(UsageError):
        write_output(Path("out.txt"), b"2", "evaluate")
    write_output(Path("data/../out.txt").absolute(), b"2", "predict")
    assert Path("out.txt").read_bytes() == b"2"


def test_an_unwritable_cache_directory_does_not_fail_the_write(monkeypatch):
    monkeypatch.setenv("HUBEL_CACHE", f"{IMAGE_PATH}/cache")
    write_output(Path("out.txt"), b"1", "test")
    with pytest.raises(UsageError):
        write_output(Path("out.txt"), b"2", "test")
    assert Path("out.txt").read_bytes() == b"1"


def test_overwrite_does_not_replace_a_directory():
    with pytest.raises(UsageError, match="not a regular file"):
        write_output(Path("data"), b"1", "test", overwrite=True)
