"""Audio: class folders, tables and spoken digits, with a ResNet over mel features."""

from ..shared.extras import lazily

SERVES = "T"
__getattr__, __dir__, __all__ = lazily(__name__, __file__)
