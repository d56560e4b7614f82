"""Video: UCF-101, HMDB-51, class folders and tables of clips, with 3D ResNets and Video Swin."""

from ..shared.extras import needing

with needing("video"):
    from .adapter import Video
    from .models import PreActResNet3D, ResNet3D, ResNeXt3D, SwinT, TorchVision

__all__ = ["PreActResNet3D", "ResNeXt3D", "ResNet3D", "SwinT", "TorchVision", "Video"]
