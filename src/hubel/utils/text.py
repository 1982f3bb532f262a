"""Decoding of text files whose encoding is unknown."""

from collections.abc import Collection


def detect_encoding(data: bytes, excluded_encodings: Collection[str] = ()) -> str | None:
    """Return the Python codec that most probably decodes `data`, or None if it is not text."""
    import chardet

    return chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        # The first character that is not ASCII can be anywhere.
        max_bytes=len(data) + 1,
        prefer_superset=True,
        compat_names=False,
        exclude_encodings=excluded_encodings or None,
    )["encoding"]


def decode_text(data: bytes) -> str | None:
    """Return `data` in its most probable encoding, or None if it is not text."""
    encoding = detect_encoding(data)
    try:
        return None if encoding is None else data.decode(encoding)
    except UnicodeDecodeError:
        return None
