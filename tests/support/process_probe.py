"""Run in a fresh process: print, as JSON, the process-wide state that each public call changes."""

import csv
import gc
import io
import json
import logging
import os
import random
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import optuna
import pillow_heif
import torch
from PIL import Image, ImageFile


def get_state():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    with ThreadPoolExecutor(1) as pool:
        default_thread_count = pool.submit(torch.get_num_threads).result()
    cudnn = torch.backends.cudnn
    return {
        "torch random": torch.get_rng_state().tolist(),
        "torch seed": torch.initial_seed(),
        "cuda random": [state.tolist() for state in torch.cuda.get_rng_state_all()],
        "cuda deferred seeds": [id(call) for call in torch.cuda._lazy_seed_tracker.get_calls()],
        "numpy random": repr(np.random.get_state()),
        "python random": random.getstate(),
        "tf32": [
            part.fp32_precision
            for part in (cudnn, cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)
        ],
        "cudnn": (cudnn.enabled, cudnn.benchmark, cudnn.deterministic),
        "autograd": torch.is_grad_enabled(),
        "threads": (torch.get_num_threads(), default_thread_count),
        "warning filters": list(warnings.filters),
        "logging.disable": logging.root.manager.disable,
        "root handlers": list(logging.root.handlers),
        "logger levels": {
            logger.name: logger.level
            for logger in loggers
            if isinstance(logger, logging.Logger) and logger.level and logger.name != "hubel"
        },
        "optuna": optuna.logging.get_verbosity(),
        "csv": csv.field_size_limit(),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, sorted(Image.OPEN)),
        "heif": pillow_heif.options.THUMBNAILS,
        "matplotlib": repr(dict.items(matplotlib.rcParams)),
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
    }


def import_libraries():
    """State that another library changes on import is not Hubel's, so these come first."""
    import onnxscript.optimizer  # noqa: F401
    import scipy.optimize  # noqa: F401
    import sklearn.mixture  # noqa: F401
    import timm  # noqa: F401
    import torch._dynamo
    import torch.onnx._internal.exporter._compat  # noqa: F401

    Image.init()


def get_resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure_retained_megabytes():
    """Allocate, touch and free 400 MB, in blocks above glibc's largest dynamic mmap threshold."""
    block_bytes = 40 * 2**20
    # glibc serves a block from a free chunk of the heap if one fits, and then does not unmap it.
    # These untouched blocks occupy such chunks.
    fillers = [np.empty(block_bytes, np.uint8) for _ in range(50)]
    before = get_resident_megabytes()
    blocks = [np.ones(block_bytes, np.uint8) for _ in range(10)]
    del blocks
    retained = get_resident_megabytes() - before
    del fillers
    return retained


def main():
    import_libraries()
    torch.manual_seed(123)
    torch.set_num_threads(3)
    logging.disable(logging.DEBUG)
    changes, telemetry_switches = {}, []

    def record_import(event, arguments):
        if event == "import" and arguments[0].startswith("onnxruntime"):
            telemetry_switches.append(os.environ.get("ORT_DISABLE_TELEMETRY"))

    sys.addaudithook(record_import)

    def check_call(name, function, *args, **kwargs):
        before = get_state()
        result = function(*args, **kwargs)
        after = get_state()
        if changed := [key for key in before if before[key] != after[key]]:
            changes[name] = changed
            for key in changed:
                print(name, key, f"{before[key]!s:.2000}\n{after[key]!s:.2000}", file=sys.stderr)
        return result

    hubel = check_call("import", __import__, "hubel")
    for name in hubel.__all__:
        check_call(f"import {name}", getattr, hubel, name)
    options = {"scratch": True, "size": 8, "epochs": 1}
    image = next(Path("data/disc").iterdir())
    heif = io.BytesIO()
    pillow_heif.from_pillow(Image.open(image)).save(heif)

    check_call("read_image", hubel.read_image, heif.getvalue())
    check_call("train", hubel.train, "data.csv", "model", **options)
    check_call("pretrain", hubel.train, "data", arch="autoencoder", pretraining_epochs=1, **options)
    model = check_call("load", hubel.load, "model")
    check_call("predict one", model.predict, [image])
    check_call("predict batches", model.predict, [image] * (2 * model.predictor.batch_size))
    check_call("evaluate", model.evaluate, "data")
    check_call("audit", hubel.audit, "data", size=32)
    check_call("explain", hubel.explain, model, image)
    check_call("inspect", hubel.inspect, model, "data")
    check_call("inspect untrained", hubel.inspect, "convnet")
    check_call("attack", hubel.attack, model, "data", count=2, steps=1, methods="pgd", damage=False)
    check_call("fool", hubel.fool, model, labels="disc", methods="pixels", tries=2)
    recipe = hubel.Recipe(**options)
    check_call(
        "compare", hubel.compare, "data", "comparison", methods="linear", add=recipe, search=1
    )
    check_call("export", hubel.export, model, int8=True)
    check_call("predict onnx", lambda: hubel.load("model-int8.onnx").predict([image]))
    retained = measure_retained_megabytes() if sys.platform == "linux" else 0
    report = {"changes": changes, "retained": retained, "telemetry": telemetry_switches[0]}
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
