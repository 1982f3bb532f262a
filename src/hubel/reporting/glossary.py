"""What each headline metric means, for the report's reader. The keys are those of the scores."""

_DESCRIPTIONS = {
    "accuracy": "The fraction of the {noun}s whose whole prediction is correct.",
    "balanced_accuracy": "The accuracy if every class were equally frequent.",
    "top5": "How often the correct class is among the five most probable.",
    "map": "How well each label's {noun}s are ranked above the others, averaged over the labels.",
    "f1": "For each label, a balance of how many of its {noun}s are found and how many of its "
    "predictions are correct, averaged over the labels.",
    "character_accuracy": "One minus the edits needed to correct the text, per character.",
    "bleu1": "The fraction of the predicted words that occur in a reference caption.",
    "bleu2": "The overlap with the reference captions, in words and pairs of words.",
    "bleu3": "The overlap with the reference captions, in phrases of up to three words.",
    "bleu4": "The overlap with the reference captions, in phrases of up to four words.",
    "mae": "The average distance between the prediction and the true value.",
    "rmse": "Like the average distance to the true value, but large errors weigh more.",
    "r2": "The fraction of the variance that is explained. Always predicting the mean gives 0.",
    "spearman": "How well the order of the predictions matches that of the values, up to 1.",
    "interval_coverage": "How often the true value lies in the predicted interval.",
    "auroc": "How often a positive {noun} scores above a negative one. Chance gives one half.",
    "pixel_auroc": "How often a defective pixel scores above a normal one. Chance gives one half.",
    "recall": "The fraction of the positive {noun}s that are flagged.",
    "false_positive_rate": "The fraction of the normal {noun}s that are flagged.",
}


def describe_metric(key: str, noun: str) -> str:
    """Return one or two sentences on the metric `key`, or '' if it has no description."""
    return _DESCRIPTIONS.get(key, "").format(noun=noun)
