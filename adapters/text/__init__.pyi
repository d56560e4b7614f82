from .adapter import Text as Text
from .mixin import RobustTrainerMixin as RobustTrainerMixin
from .models import LSTM as LSTM
from .pretrained import Pretrained as Pretrained
