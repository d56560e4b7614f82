"""Video: UCF-101, HMDB-51, class folders and tables of clips, with 3D ResNets and Video Swin."""

from ..shared.extras import lazily

SERVES = "CTHW"
__getattr__, __dir__, __all__ = lazily(__name__, __file__)
