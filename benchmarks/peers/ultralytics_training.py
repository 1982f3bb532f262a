"""Train with Ultralytics on DATASET/train, and print the scores on DATASET/test as JSON.

The default is `YOLO(weights).train` unchanged. --tuned caches the images in memory and stops after
10 epochs. Without --weights both train from scratch, which says nothing of the pretrained model.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch
from peer_utils import compute_scores, create_training_parser


def train_and_evaluate(
    dataset: Path, is_tuned: bool, weights: str | None, seed: int
) -> dict[str, float]:
    """Ultralytics rewrites scanned files and sends telemetry, so it runs offline on a copy."""
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(sys.stderr):
        os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=directory)
        from ultralytics import YOLO, settings

        settings.update({"sync": False})
        shutil.copytree(dataset / "train", f"{directory}/data/train")
        shutil.copytree(dataset / "test", f"{directory}/data/val")
        options = {"epochs": 10, "cache": True, "plots": False} if is_tuned else {}
        model = YOLO(weights or "yolo11n-cls.yaml")
        # With `val=True`, it would select its best epoch on the test images.
        metrics = model.train(
            data=f"{directory}/data", project=directory, seed=seed, val=False, **options
        )
    # The validator keeps the targets and the top five classes of its final pass.
    validator = model.trainer.validator
    expected = torch.cat(validator.targets).tolist()
    predicted = torch.cat(validator.pred)[:, 0].tolist()
    return compute_scores(expected, predicted) | {"accuracy": float(metrics.top1)}


def main() -> None:
    parser = create_training_parser(__doc__)
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument(
        "--weights",
        default=os.environ.get("YOLO_WEIGHTS"),
        help="the path of yolo11n-cls.pt; default: $YOLO_WEIGHTS",
    )
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    scores = train_and_evaluate(
        arguments.dataset, arguments.tuned, arguments.weights, arguments.seed
    )
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
