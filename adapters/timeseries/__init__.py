"""Time series: UCR tables, .ts, ARFF, CSV and .npz files, with a 1D ResNet and an LSTM."""

from ..resnet1d import ResNet
from .adapter import TimeSeries
from .lstm import LSTM

__all__ = ["LSTM", "ResNet", "TimeSeries"]
