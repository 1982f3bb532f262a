import pytest
from support.labeling import write_tinted_images


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """An unlabeled directory that is large enough for a validation split."""
    return write_tinted_images(tmp_path_factory.mktemp("unlabeled") / "photos", 210)


@pytest.fixture
def few_photos():
    return write_tinted_images("photos", 6)
