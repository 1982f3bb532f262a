"""`held_out.safetensors`: the predictions from which `hubel calibrate` fits a decision rule."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from hubel.core.decision_rule import HeldOutPredictions
from hubel.storage.directory import HELD_OUT_FILE, read_card
from hubel.storage.format_v1 import HELD_OUT_TENSORS
from hubel.utils.files import write_atomically
from hubel.utils.logging import logger

# The metadata key that ties the predictions to the weights that they stand for.
_DIGEST_KEY = "weights_digest"


def write_held_out_predictions(directory: Path, held_out: HeldOutPredictions) -> None:
    """Write `held_out` beside the model that has been saved in `directory`."""
    tensors = dict(zip(HELD_OUT_TENSORS, map(np.ascontiguousarray, held_out), strict=True))
    metadata = {_DIGEST_KEY: read_card(directory).weights_digest}
    with write_atomically(directory / HELD_OUT_FILE) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def read_held_out_predictions(directory: Path | None) -> HeldOutPredictions | None:
    """Return the predictions in the model `directory`. A shared model usually has none."""
    if directory is None or not (path := directory / HELD_OUT_FILE).is_file():
        return None
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get(_DIGEST_KEY) == read_card(directory).weights_digest:
                return HeldOutPredictions(*map(file.get_tensor, HELD_OUT_TENSORS))
        logger.warning(f"Ignoring {path}, which belongs to other weights.")
    except safetensors.SafetensorError as error:
        logger.warning(f"Ignoring {path}, which is corrupt: {error}")
    return None
