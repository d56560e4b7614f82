from .adapter import Image as Image
from .adapter import Published as Published
from .models import PreActResNet as PreActResNet
from .models import ResNet as ResNet
from .models import WideResNet as WideResNet
