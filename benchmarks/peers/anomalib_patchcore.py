"""Fit and test anomalib's PatchCore with its defaults on a dataset in the MVTec layout.

The result has each test image's score before anomalib clips it to 0..1, which would cause ties.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from anomalib.data import Folder
from anomalib.engine import Engine
from anomalib.metrics import AUROC, Evaluator
from anomalib.models import Patchcore
from peer_utils import create_training_parser


def main() -> None:
    root = create_training_parser(__doc__).parse_args().dataset
    defects = sorted(path.name for path in (root / "ground_truth").iterdir())
    # `MVTecAD` reads only PNG images. Like it, this validates on the whole test split.
    data = Folder(
        name=root.name,
        root=root,
        normal_dir="train/good",
        normal_test_dir="test/good",
        abnormal_dir=[f"test/{name}" for name in defects],
        mask_dir=[f"ground_truth/{name}" for name in defects],
        val_split_mode="same_as_test",
        num_workers=0,
    )
    # The default visualizer would also write a figure for each test image.
    evaluator = Evaluator(test_metrics=[AUROC(fields=["anomaly_map", "gt_mask"], prefix="pixel_")])
    model = Patchcore(evaluator=evaluator, visualizer=False)
    scores = {}
    score_batch = model.validation_step

    def record_scores(*arguments: Any, **keywords: Any) -> Any:
        batch = score_batch(*arguments, **keywords)
        for path, score in zip(batch.image_path, batch.pred_score.flatten().tolist(), strict=True):
            scores["/".join(Path(path).parts[-2:])] = score
        return batch

    model.validation_step = record_scores
    with tempfile.TemporaryDirectory() as directory:
        engine = Engine(default_root_dir=directory, logger=False, enable_progress_bar=False)
        engine.fit(model, data)
        [metrics] = engine.test(model, datamodule=data, verbose=False)
    print(json.dumps({"pixel_auroc": metrics["pixel_AUROC"], "scores": scores}))


if __name__ == "__main__":
    main()
