import pytest

from hubel.modalities.text.preprocessing import TextPreprocessor
from hubel.modalities.text.vocabulary import build_scratch_vocabulary


@pytest.mark.parametrize(
    ("left", "right", "is_duplicate"),
    [
        ("What a film", "what  a film.", True),
        ("Well, is it?", '"Well is it"!!', True),
        ("It is good", "It is not good", False),
        ("1.5 liters", "15 liters", False),
        ("2 + 2", "2 = 2", False),
        (":)", ":(", False),
    ],
)
def test_fingerprint_ignores_case_spacing_and_punctuation(left, right, is_duplicate):
    tokens = build_scratch_vocabulary([left, right]).tokens
    preprocessor = TextPreprocessor(vocabulary=tokens, strip_accents=False, usual_tokens=4)
    first, second = (preprocessor.compute_fingerprint(preprocessor("", x)) for x in (left, right))
    assert (first == second) is is_duplicate
