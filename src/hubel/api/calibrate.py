"""`hubel.calibrate`."""

from collections.abc import Mapping
from pathlib import Path

from hubel.api.arguments import check_outside_data
from hubel.api.load import resolve_model
from hubel.core.capabilities import Capability, require_capability
from hubel.core.decision_rule import Guarantees
from hubel.data.loading import DataSource
from hubel.errors import ModelError, UsageError
from hubel.inference.calibration import calibrate_model, get_stored_guarantees
from hubel.inference.engines.base import NO_NETWORK_MESSAGE
from hubel.inference.model import Model
from hubel.storage.directory import check_writable, save_derived_model
from hubel.storage.held_out import write_held_out_predictions
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call


@isolate_call
def calibrate(
    model: Model | PathArgument,
    data: DataSource | None = None,
    *,
    recall: Mapping[str, float] | None = None,
    accuracy: float | None = None,
    false_positive_rate: float | None = None,
    out: PathArgument | None = None,
    overwrite: bool = False,
    **columns: str | None,
) -> Model:
    """Fit a decision rule whose rates hold on new data with 90% confidence.

    The rule replaces any earlier one. If no rate is given, the model's current guarantees are
    fitted again on `data`.

    Args:
        model: A model, or a model directory.
        data: Labeled samples that the model was not trained on, in any form that `Model.evaluate`
            takes. By default, the held-out predictions of the training run are used.
        recall: The minimum recall, by class name.
        accuracy: The minimum accuracy, for which the model abstains on its least confident inputs.
        false_positive_rate: The maximum fraction of normal inputs that an anomaly detector flags.
        out: The directory for the calibrated model.
        overwrite: Whether to replace the model in `out`, or without `out`, in its own directory.
            Without either, nothing is saved.
        **columns: How to read `data`, as in `Model.evaluate`.

    Returns:
        The calibrated model. The `model` object is not changed.

    Raises:
        UsageError: If a rate is out of range, or does not apply to the model.
        DataError: If the samples cannot support a rate, or the model was trained on them.
        ModelError: If `out` is in use, or there are neither `data` nor held-out predictions.
    """
    guarantees = Guarantees(
        recall=recall or {}, accuracy=accuracy, false_positive_rate=false_positive_rate
    )
    if data is None and not guarantees:
        raise UsageError(
            "There is nothing to calibrate. Pass --recall, --accuracy, --false-positive-rate or "
            "new labeled data."
        )
    model = resolve_model(model)
    if not model.engine.has_network:
        raise UsageError(f"{NO_NETWORK_MESSAGE} Calibrate that, and export it again.")
    guarantees = guarantees or get_stored_guarantees(model.card)
    for capability in (Capability.CALIBRATION, *guarantees.required_capabilities):
        require_capability(capability, model.card.task)
    directory = _resolve_output_directory(model, out, overwrite)
    if directory:
        check_outside_data(directory, data)
        check_writable(directory, overwrite)

    dataset = None if data is None else model.load_labeled_dataset(data, **columns)
    calibrated = calibrate_model(model, dataset, guarantees)
    if directory and calibrated.held_out:
        save_derived_model(directory, calibrated.card, calibrated.engine.get_weights(), model.path)
        write_held_out_predictions(directory, calibrated.held_out)
        calibrated.path = directory
    return calibrated


def _resolve_output_directory(
    model: Model, out: PathArgument | None, overwrite: bool
) -> Path | None:
    if out is None and not overwrite:
        return None
    if model.card.network is None:
        raise ModelError("A pretrained timm classifier cannot be saved. Train a model from it.")
    if out is None and model.path is None:
        raise UsageError("overwrite=True requires `out`, because the model has no directory.")
    return model.path if out is None else Path(out).expanduser()
