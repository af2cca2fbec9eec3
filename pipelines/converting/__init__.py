"""From torchvision's and timm's transforms to stages. Neither library is imported."""
