"""Images: class folders, tables and CIFAR-10's own files, with ResNets and pretrained networks."""

from ..shared.extras import lazily

SERVES = "CHW"
__getattr__, __dir__, __all__ = lazily(__name__, __file__)
