"""Downloading pretrained weights from the Hugging Face Hub."""

from hubel.errors import ModelError, summarize_error
from hubel.utils.logging import logger

# The commit of each default's repository, so that an upstream change cannot alter results.
PINNED_REVISIONS = {
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "timm/convnext_tiny.in12k_ft_in1k": "aa096f03029c7f0ec052013f64c819b34f8ad790",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
}
OFFLINE_REMEDY = (
    "Use --arch with a local weights file, or --scratch to train without pretrained weights."
)


def download_file(repository: str, filename: str, remedy: str = OFFLINE_REMEDY) -> str:
    """Return the local path of a file, which is downloaded only if it is not cached.

    Args:
        repository: A Hugging Face repository. It is read at its commit in `PINNED_REVISIONS`, or
            else at its main branch.
        filename: The file's path in the repository.
        remedy: The last sentence of the error message.

    Raises:
        ModelError: If the download fails.
    """
    import huggingface_hub as hub

    revision = PINNED_REVISIONS.get(repository)
    cached_path = hub.try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached_path, str):
        return cached_path
    try:
        # Offline, this request fails at once, whereas `hf_hub_download` would retry repeatedly.
        url = hub.hf_hub_url(repository, filename, revision=revision)
        byte_count = hub.get_hf_file_metadata(url, timeout=10).size or 0
        logger.info(f"Downloading {repository} ({byte_count / 1e6:.0f} MB). This happens once.")
        return str(hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # The hub propagates the errors of its HTTP client.
        raise ModelError(
            f"The weights of {repository} are not cached, and could not be downloaded "
            f"({summarize_error(error)}). {remedy}"
        ) from error
