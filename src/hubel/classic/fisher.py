"""Dense SIFT with improved Fisher vectors (Sánchez et al., 2013)."""

import math
import warnings
from functools import cache
from typing import Any, NamedTuple, override

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from hubel.classic.baseline import FeatureExtractor
from hubel.core.types import Array, PixelArray

# A descriptor covers 4 x 4 cells with this side in pixels. The stride is one cell.
CELL_SIZE = 4
SCALES = (1, 0.7, 0.5)
FIT_IMAGE_COUNT = 120
FIT_DESCRIPTOR_COUNT = 30_000


class _EncoderSize(NamedTuple):
    component_count: int
    gaussian_count: int


# For the SIFT descriptors, and for the color descriptors.
_ENCODER_SIZES = (_EncoderSize(62, 64), _EncoderSize(22, 32))


class FisherVectorExtractor(FeatureExtractor):
    """Concatenates the Fisher vectors of SIFT and of color descriptors, as ILSVRC entries did."""

    upscale_factor = 2
    min_image_size = 64
    max_image_size = 128

    @override
    def fit(self, images: PixelArray, rng: np.random.Generator) -> None:
        images = images[:FIT_IMAGE_COUNT]
        count_per_image = FIT_DESCRIPTOR_COUNT // len(images) + 1
        subsets: list[list[Tensor]] = [[] for _ in _ENCODER_SIZES]
        for image in images:
            for subset, descriptors in zip(subsets, compute_descriptors(image), strict=True):
                indices = rng.integers(len(descriptors), size=count_per_image)
                subset.append(descriptors[indices.tolist()])
        self.encoders = nn.ModuleList(
            FisherEncoder(torch.cat(subset), *size, seed=int(rng.integers(2**31)))
            for subset, size in zip(subsets, _ENCODER_SIZES, strict=True)
        )

    @override
    def forward(self, images: PixelArray) -> Tensor:
        vectors = torch.stack([self._encode_image(image) for image in images])
        # The head expects each feature to be of about unit magnitude.
        return vectors * math.sqrt(vectors.shape[1])

    def _encode_image(self, image: PixelArray) -> Tensor:
        pairs = zip(self.encoders, compute_descriptors(image), strict=True)
        return torch.cat([encoder(descriptors) for encoder, descriptors in pairs])


class FisherEncoder(nn.Module):
    """PCA and a diagonal Gaussian mixture, fitted to local descriptors.

    Args:
        descriptors: One row per descriptor. The last two columns are its position in the image,
            and bypass the PCA.
        component_count: The number of principal components to keep.
        gaussian_count: The number of mixture components.
        seed: The seed of the mixture's initialization.
    """

    center: Tensor
    components: Tensor
    priors: Tensor
    means: Tensor
    variances: Tensor

    def __init__(
        self, descriptors: Tensor, component_count: int, gaussian_count: int, *, seed: int
    ) -> None:
        from sklearn.decomposition import PCA
        from sklearn.mixture import GaussianMixture

        super().__init__()
        with warnings.catch_warnings():
            # scikit-learn warns about uniform images, and about stopping at `max_iter`.
            warnings.simplefilter("ignore")
            pca = PCA(component_count, svd_solver="covariance_eigh")
            pca.fit(descriptors[:, :-2].numpy())
            self._register_arrays(center=pca.mean_, components=pca.components_)
            mixture = GaussianMixture(
                gaussian_count,
                covariance_type="diag",
                reg_covar=1e-4,
                max_iter=20,
                init_params="k-means++",
                random_state=seed,
            ).fit(self._project_descriptors(descriptors).double().numpy())
        self._register_arrays(
            priors=mixture.weights_, means=mixture.means_, variances=mixture.covariances_
        )

    @override
    def forward(self, descriptors: Tensor) -> Tensor:
        projected = self._project_descriptors(descriptors)
        return compute_fisher_vector(projected, self.priors, self.means, self.variances)

    def _register_arrays(self, **arrays: Array) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array.copy(), dtype=torch.float32))

    def _project_descriptors(self, descriptors: Tensor) -> Tensor:
        projected = (descriptors[:, :-2] - self.center) @ self.components.T
        return torch.cat([projected, descriptors[:, -2:]], 1)


def compute_fisher_vector(
    descriptors: Tensor, priors: Tensor, means: Tensor, variances: Tensor
) -> Tensor:
    """Return the normalized gradient of a mixture's log-likelihood of `descriptors`.

    It equals scikit-image's `fisher_vector(improved=True)`, which takes twice as long.
    """
    powers = torch.cat([descriptors, descriptors.square()], 1)
    constants = priors.log() - (means.square() / variances + variances.log()).sum(1) / 2
    coefficients = torch.cat([means / variances, -0.5 / variances], 1)
    log_densities = torch.addmm(constants, powers, coefficients.T)
    # The clamp keeps `posteriors` above the subnormal range, where arithmetic is slow.
    posteriors = (log_densities - log_densities.amax(1, keepdim=True)).clamp(min=-30).softmax(1)
    occupancy = posteriors.mean(0)[:, None]
    first_moment, second_moment = (posteriors.T @ powers / len(descriptors)).chunk(2, 1)
    spread = occupancy * (variances - means.square()) + 2 * first_moment * means - second_moment
    gradients = (
        occupancy - priors[:, None],
        (first_moment - occupancy * means) / variances.sqrt(),
        spread / variances / 2**0.5,
    )
    vector = torch.cat([(gradient / priors.sqrt()[:, None]).flatten() for gradient in gradients])
    return functional.normalize(vector.sign() * vector.abs().sqrt(), dim=0)


def compute_descriptors(image: PixelArray) -> tuple[Tensor, Tensor]:
    """Return RootSIFT and color descriptors on a dense grid, at each of `SCALES`."""
    import cv2

    sift_descriptors, color_descriptors = [], []
    for scale in SCALES:
        row_count, column_count = (
            max(round(side * scale / CELL_SIZE), 4) for side in image.shape[:2]
        )
        size = column_count * CELL_SIZE, row_count * CELL_SIZE
        resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        keypoints, positions = _create_keypoints(row_count, column_count)

        gray = cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY)
        _, sift = cv2.SIFT.create(sigma=1.0).compute(gray, keypoints)
        root_sift = np.sqrt(sift / (sift.sum(1, keepdims=True) + 1))
        sift_descriptors.append(np.hstack([root_sift, positions]))

        colors = resized / np.float32(255)
        mean, mean_square = (
            cv2.resize(colors**power, (column_count, row_count), interpolation=cv2.INTER_AREA)
            for power in (1, 2)
        )
        cells = np.dstack([mean, np.sqrt((mean_square - mean**2).clip(0))])
        windows = sliding_window_view(cells, (4, 4), (0, 1))
        color_descriptors.append(np.hstack([windows.reshape(len(positions), -1), positions]))
    return (
        torch.from_numpy(np.vstack(sift_descriptors)),
        torch.from_numpy(np.vstack(color_descriptors)),
    )


@cache
def _create_keypoints(row_count: int, column_count: int) -> tuple[list[Any], Array]:
    """Return upright keypoints at the corners of the cells, and their positions in 0..1."""
    import cv2

    corners = np.mgrid[2 : row_count - 1, 2 : column_count - 1].reshape(2, -1).T
    # OpenCV's descriptor cells are 1.5 times as wide as the keypoint's size.
    keypoints = [
        cv2.KeyPoint(column * CELL_SIZE, row * CELL_SIZE, CELL_SIZE / 1.5, 0)
        for row, column in corners.tolist()
    ]
    return keypoints, (corners / (row_count, column_count)).astype(np.float32)
