"""The manual's examples run, its links resolve, and it covers the public interface."""

import dataclasses
import inspect
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from PIL import Image
from sklearn.datasets import load_sample_image
from support.processes import run_python

import hubel
from hubel import errors
from hubel.cli.app import app
from hubel.config.attack import AttackConfig

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)

# Each public callable, and the heading of its section in api.md.
API_SECTIONS = {
    **{f"hubel:{name}": name for name in hubel.__all__ if name.islower()},
    **{
        f"hubel:Model.{name}": "Model"
        for name in ("predict", "stream", "embed", "evaluate", "save")
    },
    **{f"hubel:Callback.{name}": "Callback" for name in vars(hubel.Callback) if name[0] != "_"},
    **{
        f"hubel.inference.evaluation:Evaluation.{name}": "Evaluation"
        for name in ("mistakes", "write_mistakes", "threshold_for")
    },
    **{
        f"hubel.classic.filters:{name}": "Image filters"
        for name in ("convolve", "correlate", "convolve_by_transform", "pool")
    },
    **{
        f"hubel.sklearn:ConvNetClassifier{suffix}": "ConvNetClassifier"
        for suffix in ("", ".fit", ".predict", ".predict_proba")
    },
    "hubel:Recipe.create": "Recipe",
    "hubel.deploy.app:make_app": "make_app",
    "hubel.ranks:together": "together",
}

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def read_prose(path):
    return CODE_BLOCK.sub("", path.read_text(encoding="utf-8"))


def find_code_block(name, substring):
    [code] = [code for _, code in CODE_BLOCK.findall(read_page(name)) if substring in code]
    return code


def find_code_spans(prose):
    return re.findall(r"`([^`]+)`", prose)


def find_api_identifiers(heading=None):
    """Return the identifiers in the inline code of api.md, or of its section `heading`."""
    prose = read_prose(DOCS / "api.md")
    if heading:
        prose = prose.split(f"\n### {heading}\n")[1].split("\n##")[0]
    return set(re.findall(r"\w+", " ".join(find_code_spans(prose))))


def find_anchors(path):
    headings = re.findall(r"^#+ (.+)", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in find_anchors(target))


def is_valid_source_reference(reference):
    """Return whether `path` or `path:name` exists in the package or in the repository."""
    relative_path, _, name = reference.partition(":")
    is_from_root = relative_path.startswith(("src/", "tests/"))
    path = (ROOT if is_from_root else ROOT / "src/hubel") / relative_path
    if not (name and path.exists()):
        return path.exists()
    return bool(re.search(rf"^(def |class )?{name}\b", path.read_text("utf-8"), re.MULTILINE))


@for_each_page
def test_relative_links_resolve(page):
    prose = read_prose(page)
    links = re.findall(r"\]\(([^):]+)\)", prose) + re.findall(r'src="([^":]+)"', prose)
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_readme_links_to_every_page():
    readme = read_prose(ROOT / "README.md")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_architecture_names_existing_paths_and_definitions():
    spans = set(find_code_spans(read_prose(DOCS / "architecture.md"))) - {"file.py:name"}
    references = [span for span in spans if "/" in span or ".py" in span]
    assert references
    assert [path for path in references if not is_valid_source_reference(path)] == []


@for_each_page
def test_repository_paths_exist(page):
    paths = re.findall(r"\b(?:src|tests|benchmarks)/[\w/]+\.py", page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_api_reference_names_every_public_name():
    assert set(hubel.__all__) - find_api_identifiers() == set()


def test_api_reference_names_every_exception():
    names = {name for name, value in vars(errors).items() if inspect.isclass(value)}
    assert names - find_api_identifiers() == set()


@pytest.mark.parametrize(("import_path", "heading"), API_SECTIONS.items(), ids=list(API_SECTIONS))
def test_api_reference_names_every_parameter(import_path, heading):
    function = pkgutil.resolve_name(import_path)
    names = {function.__name__, *inspect.signature(function).parameters} - {"self"}
    assert names - find_api_identifiers(heading) == set()


def test_api_reference_names_every_attack_setting():
    assert set(AttackConfig.model_fields) - find_api_identifiers("attack") == set()


@pytest.mark.parametrize("class_name", ["Prediction", "TrainerState"])
def test_api_reference_names_every_field(class_name):
    names = {field.name for field in dataclasses.fields(getattr(hubel, class_name))}
    assert names - find_api_identifiers(class_name) == set()


def test_manual_names_every_recipe_key():
    spans = {span for page in PAGES for span in find_code_spans(read_prose(page))}
    assert set(hubel.Recipe.model_fields) - spans == set()


def test_manual_names_every_flag():
    group = typer.main.get_command(app)
    flags = {
        flag
        for command in (group, *group.commands.values())
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("--")
    }
    manual = "\n".join(page.read_text("utf-8") for page in PAGES)
    assert flags - set(re.findall(r"--[\w-]+", manual)) == set()


@pytest.mark.slow
def test_callback_example_stops_training_early(image_dataset, capsys):
    shutil.copytree(image_dataset, "photos")
    variables = {}
    exec(find_code_block("api.md", "(hubel.Callback)"), variables)
    assert capsys.readouterr().out.startswith("epoch 1: loss ")
    assert len(variables["callback"].history) < 20


@pytest.mark.slow
def test_tutorial_runs_and_prints_the_output_that_it_shows(run_command):
    Image.fromarray(load_sample_image("china.jpg")).resize((96, 64)).save("photo.jpg")
    Image.fromarray(load_sample_image("flower.jpg")).save("other.jpg")
    stdout, accuracies = "", {}
    for language, code in CODE_BLOCK.findall(read_page("how-cnns-work.md")):
        if language == "toml":
            file_name = code.splitlines()[0].removeprefix("# ")
            Path(file_name).write_text(code)
        elif language == "text":
            assert " ".join(code.split()) in " ".join(stdout.split())
        elif language == "sh":
            for line in code.splitlines():
                arguments = shlex.split(line, comments=True)[1:]
                result = run_command(*arguments)
                assert result.exit_code == 0, (line, result.stderr)
                stdout = result.stdout
                if match := re.search(r": accuracy ([\d.]+)%", stdout):
                    accuracies[arguments[-1]] = float(match[1])
    assert accuracies.pop("demo") >= 98
    assert len(accuracies) == 3
    assert min(accuracies.values()) > 93


def test_onnx_example_has_at_most_ten_lines():
    script = find_code_block("deployment.md", "import onnxruntime")
    assert len([line for line in script.splitlines() if line]) <= 10


@pytest.mark.slow
def test_onnx_example_matches_predict_without_importing_hubel(model, onnx_path, image_dataset):
    shutil.copy(onnx_path, "model.onnx")
    image = Image.open(next((image_dataset / "test/bars").iterdir())).resize((300, 210))
    exif = image.getexif()
    exif[0x0112] = 6  # This orientation undoes the rotation below.
    image.rotate(90, expand=True).save("photo.jpg", exif=exif)
    script = find_code_block("deployment.md", "import onnxruntime")
    import_check = "import sys\nassert not {'torch', 'hubel'} & set(sys.modules)"
    Path("example.py").write_text(f"{script}\n{import_check}")

    process = run_python("example.py")

    assert process.returncode == 0, process.stderr
    label, confidence, is_out_of_distribution = process.stdout.split()
    [prediction] = model.predict("photo.jpg")
    assert (label, is_out_of_distribution) == (prediction.label, str(prediction.unfamiliar))
    assert abs(float(confidence) - prediction.confidence) < 1e-3
