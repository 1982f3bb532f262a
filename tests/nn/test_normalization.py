import torch

from hubel.config.network import ProjectionConfig
from hubel.nn.normalization import PcaProjection, PerImageNormalize, resize_images


def test_whitened_components_have_identity_covariance():
    images = torch.randn(2000, 1, 2, 2, generator=torch.Generator().manual_seed(0)).cumsum(2)
    config = ProjectionConfig(component_count=3, reconstructs_image=False)
    projection = PcaProjection((1, 2, 2), config)
    projection.fit(images, whiten=True)
    covariance = projection(images).flatten(1).T.cov()
    torch.testing.assert_close(covariance, torch.eye(3), atol=0.01, rtol=0)


def test_per_image_normalization_ignores_brightness():
    images = torch.rand(2, 3, 4, 4)
    normalize = PerImageNormalize(is_grayscale=False)
    torch.testing.assert_close(normalize(images + 0.3), normalize(images))


def test_resize_keeps_all_batch_axes():
    assert resize_images(torch.rand(2, 5, 3, 8, 8), 4, 6).shape == (2, 5, 3, 4, 6)
