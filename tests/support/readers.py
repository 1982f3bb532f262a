"""Small data sources for the tests of the dataset readers."""

import io
import tarfile
from collections import Counter
from pathlib import Path

from PIL import Image
from support.images import write_class_directories

from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset

# The labels are ones that a parser could mistake for another encoding, a missing value or a number.
ROWS = [("img/a.png", "café"), ("img/b.png", "NA"), ("img/c.png", "007"), ("img/d.png", "café")]
EXPECTED_SUMMARY = [(Path(path).stem, (label,), "train") for path, label in ROWS]


def load(source, **options):
    return load_dataset(source, ReadOptions(**options))


def load_labels(source, **options):
    return [sample.labels for sample in load(source, **options).samples]


def load_summary(source, **options):
    """Return the file stem, the labels and the split of each sample."""
    samples = load(source, **options).samples
    return [(Path(sample.source.name).stem, sample.labels, sample.split) for sample in samples]


def count_contents(source):
    """Return how often each combination of file content, label and split occurs."""
    samples = load(source).samples
    return Counter(
        (sample.source.load_content(), *sample.labels, sample.split) for sample in samples
    )


def write_images(*names):
    """Write tiny PNG files, whose red value is the length of their name."""
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (len(str(path)), 0, 0)).save(path, "PNG")


def format_rows(template):
    return "".join(
        template.format(path=path, label=label, stem=Path(path).stem) for path, label in ROWS
    )


def write_image_table(text, name="t.csv", encoding="utf-8"):
    """Write `text` to the file `name`, and the images of `ROWS` beside it."""
    write_images(*(path for path, _ in ROWS))
    Path(name).write_bytes(text.encode(encoding))
    return name


def create_encoded_images():
    """Return 24 pairs of PNG content and label, which are also written below `d`."""
    paths = write_class_directories(Path("d"), {"disc": 12, "cross": 12}, size=(16, 16))
    return [(path.read_bytes(), path.parent.name) for path in paths]


def write_tar(path, contents_by_name):
    Path(path).parent.mkdir(exist_ok=True)
    mode = "w:gz" if str(path).endswith("gz") else "w"
    with tarfile.open(path, mode, format=tarfile.GNU_FORMAT) as archive:
        for name, content in contents_by_name.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_webdataset(images, suffix=".tar", label_extension="cls", label_template="{}"):
    """Distribute `images` over two training shards and one validation shard in `s`."""
    for shard_index, name in enumerate(["train-00", "train-01", "val-00"]):
        members = {}
        for key, (content, label) in enumerate(images[shard_index::3]):
            members[f"./{key}.{label_extension}"] = label_template.format(label).encode()
            members[f"./{key}.png"] = content
        write_tar(f"s/{name}{suffix}", members)


def count_sharded_contents(images):
    """Return the expected `count_contents` of `images` when every third one is for validation."""
    return Counter(
        (*image, "valid" if index % 3 == 2 else "train") for index, image in enumerate(images)
    )
