"""Audio: class folders, tables and spoken digits, with a ResNet over mel features."""

from ..shared.extras import needing

with needing("audio"):
    from .adapter import Audio
    from .models import MelResNet

__all__ = ["Audio", "MelResNet"]
