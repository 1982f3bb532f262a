from pathlib import Path

import pytest

from hubel.data.demo import write_digits
from hubel.errors import HubelError


def test_modified_file_is_replaced_only_with_overwrite():
    write_digits(Path("digits"))
    assert len(list(Path("digits").glob("?/*.png"))) == 1797
    path = Path("digits/0/0.png")
    original_content = path.read_bytes()
    path.write_bytes(b"modified")
    with pytest.raises(HubelError, match="--overwrite"):
        write_digits(Path("digits"))
    write_digits(Path("digits"), overwrite=True)
    assert path.read_bytes() == original_content
