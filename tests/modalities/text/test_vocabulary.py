import pytest
from tokenizers import Tokenizer

from hubel.modalities.text import pretrained
from hubel.modalities.text.preprocessing import TextPreprocessor
from hubel.modalities.text.vocabulary import (
    build_pretrained_vocabulary,
    matches_pretrained_vocabulary,
)
from hubel.nn.backbones.weights import download_file

TEXT = "Unbelievably naïve—yet, at 3.5 stars, it's O'Neil's BEST film!"


@pytest.fixture(scope="module")
def preprocessor():
    tokens, _, strip_accents = build_pretrained_vocabulary([TEXT, "so 🙂", "fun 🙂", "🙂 yes"])
    return TextPreprocessor(vocabulary=tokens, strip_accents=strip_accents, usual_tokens=1)


def test_tokens_match_the_pretrained_tokenizer_plus_common_emoji(preprocessor):
    reference = Tokenizer.from_file(
        download_file(pretrained.REPOSITORY, "tokenizer.json")
    ).compile()
    expected = reference.decode_tokens(
        reference.encode(TEXT, padding=None), skip_special_tokens=True
    )
    tokens = [preprocessor.vocabulary[token_id] for token_id in preprocessor("", f"{TEXT}🙂")]
    assert tokens == [*expected, "🙂"]


def test_subwords_are_joined_to_normalized_words(preprocessor):
    words = [word for word, _ in preprocessor.decode_words(preprocessor("", TEXT))]
    assert words[:2] == ["unbelievably", "naive"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("The film was superb", True), ("Geschwindigkeitsbegrenzung", False), ("очень хорошо", False)],
)
def test_only_english_matches_the_pretrained_vocabulary(text, expected):
    assert matches_pretrained_vocabulary([text]) == expected
