"""Networks: backbones, heads, losses, augmentation and the layers that they share."""
