"""Images: class folders, tables and CIFAR-10's own files, with ResNets and pretrained networks."""

from ..shared.networks.published import Published
from .adapter import Image
from .models import PreActResNet, ResNet, WideResNet

__all__ = ["Image", "PreActResNet", "Published", "ResNet", "WideResNet"]
