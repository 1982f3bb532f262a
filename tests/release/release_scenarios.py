"""Scenarios that exercise the public interface and return the names that they observe.

`generate.py` records their results with the released code, and the tests repeat them.
"""

import contextlib
import csv
import gc
import io
import json
import re
import shutil
import signal
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import onnx
from fastapi.testclient import TestClient
from release_fixtures import CPU_OPTIONS, collect_key_paths, extract_data, extract_model

import hubel
from hubel.cli import main
from hubel.deploy.app import make_app

IMAGE = "inputs/image/0.png"
BASE_RECIPE = 'effort = "fast"\nprecision = "float32"\ndevice = "cpu"\nreport = false\n'
TINY_NETWORK = (
    "size = 8\nepochs = 1\n"
    'layers = [{type = "conv", channels = 4}, "relu", "globalavgpool", "linear"]\n'
)


def run_command(*arguments):
    """Run `hubel` in this process, and return its exit code and stdout."""
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    sigterm_handler, gc_threshold = signal.getsignal(signal.SIGTERM), gc.get_threshold()
    exit_code = 0
    try:
        with (
            mock.patch.object(sys, "argv", ["hubel", *map(str, arguments)]),
            contextlib.redirect_stdout(stdout),
        ):
            main()
    except SystemExit as system_exit:
        exit_code = system_exit.code or 0
    finally:
        signal.signal(signal.SIGTERM, sigterm_handler)
        gc.set_threshold(*gc_threshold)
    stdout.seek(0)
    return exit_code, stdout.read()


def run_json_command(*arguments, expected_exit_code=0):
    """Run a command with `--json`, and return the key paths that it prints."""
    exit_code, stdout = run_command(*arguments, "--json")
    assert exit_code == expected_exit_code, arguments
    documents = [json.loads(line) for line in stdout.splitlines()]
    return {f"json {path}" for document in documents for path in collect_key_paths(document)}


def read_csv_columns(path):
    """Return the columns of a CSV file with their indices, which are part of the format."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return {f"csv {index} {column}" for index, column in enumerate(next(csv.reader(file)))}


def find_outputs(*paths):
    return {f"file {path}" for path in paths if Path(path).exists()}


def get_model_directory(name):
    return extract_model(name, Path("models"))


def observe_train(data, recipe):
    Path("recipe.toml").write_text(BASE_RECIPE + recipe, encoding="utf-8")
    names = run_json_command("train", data, "--recipe", "recipe.toml")
    directory = Path(f"{Path(data).stem}-model")
    card = json.loads((directory / "model.json").read_bytes())
    return (
        names
        | {f"card {path}" for path in collect_key_paths(card)}
        | read_csv_columns(directory / "split.csv")
        | find_outputs(f"{directory}/model.safetensors")
    )


def observe_demo():
    # Only the output keys matter here, so training is cut to one epoch.
    train = hubel.train

    def train_one_epoch(*arguments, **options):
        return train(*arguments, **options | {"epochs": 1, "size": 8, "effort": "fast"})

    with mock.patch.object(hubel, "train", train_one_epoch):
        return run_json_command("demo") | find_outputs("hubel-demo/model.json")


def observe_evaluate(model, data, *flags):
    names = run_json_command("evaluate", get_model_directory(model), data, *flags)
    return names | (read_csv_columns("mistakes.csv") if "--mistakes" in flags else set())


def observe_predict(model, *inputs, expected_exit_code=0):
    arguments = "predict", get_model_directory(model), *inputs, "--top", 2, "--out", "out.csv"
    names = run_json_command(*arguments, expected_exit_code=expected_exit_code)
    return names | read_csv_columns("out.csv")


def observe_explain(model, source):
    names = run_json_command("explain", get_model_directory(model), source)
    return names | find_outputs("0-explained.png", "text-explained.png")


def observe_explain_neighbors():
    observe_train("images", TINY_NETWORK)
    return run_json_command("explain", "images-model", IMAGE)


def observe_audit(data, *flags):
    names = run_json_command("audit", data, "--effort", "fast", *flags)
    return names | read_csv_columns(f"{Path(data).stem}-audit.csv")


def observe_audit_findings():
    Path("images/train/disc/broken.png").write_bytes(b"not an image")
    Path("images/train/cross/1.png").rename("images/train/disc/mislabeled.png")
    shutil.copy("images/train/disc/0.png", "images/valid/disc/copy.png")
    return observe_audit("images")


def observe_audit_text():
    # With one row per class, the audit trains no model.
    Path("two.csv").write_text("text,label\nun très bon film,a\nune intrigue nulle,b\n", "utf-8")
    return observe_audit("two.csv")


def observe_attack():
    model = get_model_directory("layer_list")
    methods = "--method", "fgsm", "--method", "pgd", "--method", "szegedy"
    options = "--count", 3, "--steps", 2, "--epsilon", "64/255", "--transfer", model
    return run_json_command("attack", model, "images", *methods, *options, "--out", "attack")


def observe_fool():
    arguments = "fool", get_model_directory("pca"), "--tries", 8, "--label", "disc"
    return run_json_command(*arguments) | find_outputs("pca-fooled")


def observe_compare():
    Path("tiny.toml").write_text(TINY_NETWORK, encoding="utf-8")
    # This kernel exceeds the image, so the method fails and its result has an `error` key.
    failing_recipe = 'size = 8\nlayers = [{type = "conv", channels = 1, kernel = 9}]\n'
    Path("failing.toml").write_text(failing_recipe, encoding="utf-8")
    methods = "--method", "linear", "--recipe", "tiny.toml", "--recipe", "failing.toml"
    options = "--search", "0.001s", "--effort", "fast"
    names = run_json_command("compare", "images", *methods, *options, expected_exit_code=1)
    return (
        names
        | read_csv_columns("images-comparison/results.csv")
        | find_outputs("images-comparison/best.toml", "images-comparison/plot.png")
    )


def observe_export(model, *flags):
    names = run_json_command("export", get_model_directory(model), *flags)
    [path] = Path("models").glob("*.onnx")
    exported = onnx.load(path)
    return names | {
        f"file {path.name}",
        f"onnx producer {exported.producer_name}",
        *(f"onnx input {value.name}" for value in exported.graph.input),
        *(f"onnx output {index} {value.name}" for index, value in enumerate(exported.graph.output)),
        *(f"onnx metadata {entry.key}" for entry in exported.metadata_props),
    }


def observe_export_shrink():
    # The student must be cheaper than the teacher, so it is the tiny backbone of a fixture.
    options = "--arch", "test_efficientnet.safetensors", "--data", "few_images"
    return observe_export("pretrained_mobilenet", "--shrink", *options)


def observe_inspect():
    return run_json_command("inspect", get_model_directory("pca"), "--data", "images", "--check")


def observe_filter():
    return run_json_command("filter", IMAGE, "--kernel", "box") | find_outputs("0-filtered.png")


def observe_cache():
    observe_train("images", TINY_NETWORK)
    return run_json_command("cache")


def describe_response(title, response):
    is_json = response.headers["content-type"].startswith("application/json")
    paths = collect_key_paths(response.json()) if is_json else set()
    return {f"{title} status {response.status_code}", *(f"{title} json {path}" for path in paths)}


def create_client(model, token=None):
    app = make_app(hubel.load(get_model_directory(model), **CPU_OPTIONS), token=token)
    return TestClient(app, base_url="http://localhost")


def observe_http_image():
    content = Path(IMAGE).read_bytes()
    with create_client("layer_list") as client:
        post = partial(client.post, "/predict")
        responses = {
            "body": post(content=content, params={"top": 2, "min_confidence": 0.1, "heat": True}),
            "files": post(files=[("files", ("0.png", content))]),
            "unreadable": post(content=b"not an image"),
            "invalid top": post(content=content, params={"top": 0}),
            "foreign origin": client.get("/model", headers={"Origin": "http://other.invalid"}),
        }
        for route in ("/", "/health", "/model", "/metrics", "/docs", "/missing"):
            responses[f"GET {route}"] = client.get(route)
        routes = client.get("/openapi.json").json()["paths"]
    names = set().union(*(describe_response(*item) for item in responses.items()))
    # The body of a query validation error belongs to FastAPI.
    names = {name for name in names if not name.startswith("invalid top json detail[]")}
    metrics = responses["GET /metrics"].text
    for metric, labels in re.findall(r"^(hubel_\w+)(\{.*\})? ", metrics, re.MULTILINE):
        names.add(f"metric {metric}")
        names |= {f"metric {metric} label {label}" for label in re.findall(r'(\w+)="', labels)}
    for route, operations in routes.items():
        for method, operation in operations.items():
            title = f"route {method.upper()} {route}"
            names |= {title, *(f"{title} ?{p['name']}" for p in operation.get("parameters", ()))}
    return names


def observe_http_text():
    with create_client("text_cnn", token="test-token") as client:
        post = partial(client.post, "/predict", headers={"Authorization": "Bearer test-token"})
        responses = {
            "text": post(json={"text": "a superb film"}),
            "texts": post(json={"text": ["a superb film", "an awful plot"]}),
            "missing token": client.post("/predict", json={"text": "a superb film"}),
            "GET /health": client.get("/health"),
        }
    return set().union(*(describe_response(*item) for item in responses.items()))


def observe_members():
    """Return the attributes of result objects that exist, out of those that are documented."""
    model = hubel.load(get_model_directory("pca"), **CPU_OPTIONS)
    evaluation = model.evaluate("images")
    comparison = hubel.compare("images", methods="linear", effort="fast")
    attack_options = {"methods": "pgd", "norm": "l2", "epsilon": 0.5, "steps": 1, "restarts": 1}
    attack_options |= {"target": "disc", "count": 2, "seed": 1, "damage": False, "curves": False}
    results = {
        "model": (model, "predict stream evaluate embed save classes scores network"),
        "preprocessing": (
            model.card.preprocessing,
            "medium height width interpolation scales centre_crop",
        ),
        "prediction": (
            model.predict(IMAGE)[0],
            "path label labels confidence unfamiliar top probabilities error text time to_json",
        ),
        "evaluation": (evaluation, "accuracy mistakes write_mistakes threshold_for"),
        "comparison": (comparison, "ranked to_json"),
        "ranked method": (comparison.ranked[0], "name accuracy to_json"),
        "fooling image": (
            hubel.fool(model, methods="pixels", labels="disc", tries=4)[0],
            "method label confidence unfamiliar",
        ),
        "attack": (hubel.attack(model, "images", transfer=model, **attack_options), "to_json"),
        "explanation": (hubel.explain(model, IMAGE), "to_json"),
        "inspection": (hubel.inspect(model), "to_json"),
        "audit": (hubel.audit("few_images", effort="fast"), "to_json"),
    }
    array = model.card.preprocessing(name=IMAGE, content=Path(IMAGE).read_bytes())
    assert array.shape == (model.card.preprocessing.height, model.card.preprocessing.width, 3)
    assert evaluation["accuracy"] == evaluation.accuracy
    return {
        f"{title}.{member}"
        for title, (result, members) in results.items()
        for member in members.split()
        if hasattr(result, member)
    }


MISTAKES = "--mistakes", "mistakes.csv"
SCENARIOS = {
    "export_int8": partial(observe_export, "convnet", "--int8", "--data", "images"),
    "export_shrink": observe_export_shrink,
    "demo": observe_demo,
    "train_frozen": partial(observe_train, "images", "size = 32"),
    "train_fine_tuned": partial(
        observe_train, "images", 'size = 32\nepochs = 1\narch = "test_efficientnet.safetensors"'
    ),
    "train_scratch": partial(observe_train, "images", TINY_NETWORK),
    "train_multilabel": partial(observe_train, "multilabel.csv", TINY_NETWORK),
    "train_unlabeled": partial(
        observe_train, "images", 'size = 16\nepochs = 1\narch = "autoencoder"\ntask = "unlabelled"'
    ),
    "train_video": partial(observe_train, "videos", "scratch = true\nepochs = 1\nframes = 4"),
    "train_audio": partial(observe_train, "sounds", "epochs = 1"),
    "train_text": partial(observe_train, "texts.csv", "scratch = true\nepochs = 1"),
    "train_sequence": partial(observe_train, "sequences.csv", 'task = "sequence"\nepochs = 1'),
    "train_caption": partial(observe_train, "captions.csv", "size = 32\nepochs = 1"),
    "evaluate_label": partial(
        observe_evaluate, "layer_list", "images", *MISTAKES, "--recall", "disc=0.5"
    ),
    "evaluate_multilabel": partial(observe_evaluate, "multilabel", "multilabel.csv", *MISTAKES),
    "evaluate_sequence": partial(observe_evaluate, "sequence_ctc", "sequences.csv", *MISTAKES),
    "evaluate_caption": partial(observe_evaluate, "caption", "captions.csv"),
    "predict_image": partial(observe_predict, "pca", IMAGE, "missing.png", expected_exit_code=1),
    "predict_frames": partial(observe_predict, "pca", "inputs/video/0.mkv"),
    "predict_text": partial(observe_predict, "text_cnn", "a superb film"),
    "predict_sequence": partial(observe_predict, "sequence_ctc", "inputs/sequence/0.png"),
    "explain_image": observe_explain_neighbors,
    "explain_video": partial(observe_explain, "video_slow", "inputs/video/0.mkv"),
    "explain_audio": partial(observe_explain, "audio_cnn", "inputs/audio/0.wav"),
    "explain_text": partial(observe_explain, "text_cnn", "a superb film"),
    "explain_caption": partial(observe_explain, "caption", IMAGE),
    "audit_image": observe_audit_findings,
    "audit_text": observe_audit_text,
    "audit_caption": partial(observe_audit, "captions.csv"),
    "attack": observe_attack,
    "fool": observe_fool,
    "compare": observe_compare,
    "export_video": partial(observe_export, "video_single", "--data", "videos"),
    "export_audio": partial(observe_export, "audio_cnn", "--data", "sounds"),
    "export_text": partial(observe_export, "text_cnn", "--data", "texts.csv"),
    "inspect": observe_inspect,
    "filter": observe_filter,
    "cache": observe_cache,
    "http_image": observe_http_image,
    "http_text": observe_http_text,
    "members": observe_members,
}


def run_scenario(name, directory):
    """Run a scenario with the datasets in `directory` as the working directory."""
    with contextlib.chdir(extract_data(directory)):
        return SCENARIOS[name]()
