import pytest

from hubel.utils.text import decode_text

TEXT = "path,label\nimg/a.png,café\nimg/b.png,crème brûlée\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_encodings_are_detected(encoding):
    assert decode_text(TEXT.encode(encoding)) == TEXT


def test_valid_utf8_is_preferred_despite_rare_characters():
    assert decode_text("丹径画灌".encode()) == "丹径画灌"
