from .adapter import ResNet as ResNet
from .adapter import TimeSeries as TimeSeries
from .classifier import RobustClassifier as RobustClassifier
from .lstm import LSTM as LSTM
