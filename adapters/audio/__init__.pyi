from .adapter import Audio as Audio
from .models import MelResNet as MelResNet
