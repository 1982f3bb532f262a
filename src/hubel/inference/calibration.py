"""Fits a decision rule with guaranteed rates to a trained model."""

from dataclasses import fields

from hubel.core.dataset import Dataset
from hubel.core.decision_rule import GUARANTEE_CONFIDENCE, Guarantees, HeldOutPredictions
from hubel.errors import DataError, ModelError
from hubel.inference.model import Model
from hubel.inference.scoring import REFIT_VARIANCE_FACTOR, score_predictions
from hubel.storage.card import ModelCard
from hubel.storage.directory import HELD_OUT_FILE
from hubel.storage.held_out import read_held_out_predictions
from hubel.utils.logging import format_list, logger

# With fewer samples, the temperature from training is the better estimate.
MIN_TEMPERATURE_SAMPLE_COUNT = 50


def get_stored_guarantees(card: ModelCard) -> Guarantees:
    """Return what the decision rule in `card` guarantees, which is nothing after training."""
    stored = card.calibration.get("guarantees", {})
    # A newer release may have stored other kinds.
    names = {field.name for field in fields(Guarantees)} & stored.keys()
    return Guarantees(**{name: stored[name] for name in names})


def is_calibrated_on_new_data(card: ModelCard) -> bool:
    """Return whether the decision rule in `card` was fitted to data from outside its run."""
    return bool(card.calibration.get("uses_new_data"))


def calibrate_model(model: Model, dataset: Dataset | None, guarantees: Guarantees) -> Model:
    """Return a copy of `model` whose decision rule meets `guarantees`.

    Args:
        model: A model with a PyTorch network. It is not changed.
        dataset: New labeled samples, to which the confidence is calibrated too. With None, the
            model's held-out predictions are used.
        guarantees: The rates to reach.

    Raises:
        DataError: If the samples cannot support `guarantees`.
        ModelError: If `dataset` is None and the model has no held-out predictions.
    """
    if dataset is None:
        held_out = _get_stored_predictions(model)
    else:
        model, held_out = _refit_temperature(model, _predict_dataset(model, dataset))
    task = model.card.task.calibrate_decision_rule(held_out, guarantees)
    uses_new_data = dataset is not None or is_calibrated_on_new_data(model.card)
    factor = 1 if uses_new_data else REFIT_VARIANCE_FACTOR
    scores = score_predictions(task, held_out, has_fitted_rule=True, variance_factor=factor)
    scores["method"] = "calibration"
    record = {
        "guarantees": guarantees.to_json(),
        "confidence": GUARANTEE_CONFIDENCE,
        "uses_new_data": uses_new_data,
    }
    card = model.card.model_copy(
        update={"task": task, "calibration": model.card.calibration | record, "scores": scores}
    )
    return Model(card, model.engine, model.path, held_out)


def _refit_temperature(
    model: Model, held_out: HeldOutPredictions
) -> tuple[Model, HeldOutPredictions]:
    """Return a model whose confidence is calibrated to `held_out`, and its predictions."""
    card = model.card
    if card.network is None or len(held_out.targets) < MIN_TEMPERATURE_SAMPLE_COUNT:
        return model, held_out
    factor, predictions = card.task.refit_temperature(held_out.predictions, held_out.targets)
    if factor == 1:
        return model, held_out

    from hubel.inference.engines.pytorch import require_torch_engine

    logger.info(f"Multiplying the logits by {factor:.2f}, which calibrates them to this data.")
    scaled = {
        key: [factor * value for value in card.calibration.get(key, [])]
        for key in ("slope", "offset")
    }
    card = card.model_copy(update={"calibration": card.calibration | scaled})
    engine = require_torch_engine(model.engine).with_scaled_logits(factor)
    return Model(card, engine, model.path), held_out._replace(predictions=predictions)


def _get_stored_predictions(model: Model) -> HeldOutPredictions:
    held_out = model.held_out or read_held_out_predictions(model.path)
    if held_out is None:
        raise ModelError(
            f"{model.path or 'The model'} has no held-out predictions ({HELD_OUT_FILE}). Pass "
            "labeled data that it was not trained on, as in `hubel calibrate MODEL DATA`."
        )
    return held_out


def _predict_dataset(model: Model, dataset: Dataset) -> HeldOutPredictions:
    evaluation = model.evaluate_dataset(dataset)
    scores, noun = evaluation.scores, evaluation.noun
    if scores["learnt"]:
        raise DataError(
            f"The model was trained on {scores['learnt']:,} of the {scores['count']:,} {noun}s in "
            f"{dataset.name}, so a rule from them would not hold on new data. Pass other {noun}s, "
            "or omit the data to use the held-out predictions of the training run."
        )
    if unknown_classes := scores.get("unknown_classes"):
        raise DataError(
            f"{dataset.name} has labels that the model cannot predict: "
            f"{format_list(unknown_classes)}. Correct their spelling, or train on them."
        )
    return HeldOutPredictions(evaluation.predictions, evaluation.targets, evaluation.group_ids)
