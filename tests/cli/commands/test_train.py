from pathlib import Path

from support.images import write_class_directories
from support.training import QUICK_FLAGS


def test_training_prints_the_score_and_the_next_command(run_command):
    write_class_directories(Path("my photos"), {"disc": 6, "cross": 6})
    result = run_command("train", "my photos", *QUICK_FLAGS)
    assert "Found 12 images and 2 classes" in result.stderr
    assert "Cross-validation on 12 images: accuracy" in result.stdout
    assert "95% interval" in result.stdout
    assert result.stdout.endswith("Next: hubel predict 'my photos-model' NEW_IMAGES\n")
