from .adapter import Video as Video
from .models import MotionCNN as MotionCNN
from .models import PreActResNet3D as PreActResNet3D
from .models import ResNet3D as ResNet3D
from .models import ResNeXt3D as ResNeXt3D
from .models import SwinT as SwinT
from .models import TorchVision as TorchVision
