from types import SimpleNamespace

from hubel.reporting.recommendations import recommend_data_changes


def test_the_advice_counts_the_same_suspect_labels_as_the_audit():
    audit = SimpleNamespace(
        samples=range(100),
        preprocessor=SimpleNamespace(modality=SimpleNamespace(noun="image")),
        suspect_labels=[
            SimpleNamespace(confidence=0.9 if index < 2 else 0.3) for index in range(9)
        ],
        unlabeled=[],
        conflicts=[],
        leaks=[],
        unreadable=[],
        class_counts={},
    )
    [recommendation] = recommend_data_changes(audit)
    assert recommendation.text.startswith("Check the labels of 9 images")
