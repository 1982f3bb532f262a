import torch

from hubel.config.trainer import AugmentationConfig
from hubel.modalities.audio.transforms import SpecAugment


def test_masks_cover_whole_frames_and_bands_up_to_their_fraction():
    torch.manual_seed(0)
    augmentation = SpecAugment(AugmentationConfig(time_mask=0.2, frequency_mask=0.25))
    is_masked = augmentation(torch.full((200, 50, 40), 0.5), torch.ones(200)) == 0
    frame_mask, band_mask = is_masked.all(2), is_masked.all(1)
    assert (frame_mask.sum(1).max(), band_mask.sum(1).max()) == (10, 10)
    assert is_masked.equal(frame_mask[:, :, None] | band_mask[:, None])
