import gzip
import struct
from pathlib import Path

from support.readers import load_labels


def test_compressed_and_extracted_copies_are_read_once():
    images = struct.pack(">4I", 2051, 2, 4, 4) + bytes(range(32))
    Path("raw").mkdir()
    Path("raw/train-images-idx3-ubyte").write_bytes(images)
    Path("raw/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    labels = struct.pack(">2I", 2049, 2) + bytes([3, 7])
    Path("raw/train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    assert load_labels("raw") == [("3",), ("7",)]
