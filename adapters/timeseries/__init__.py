"""Time series: UCR tables, .ts, ARFF, CSV and .npz files, with a 1D ResNet and an LSTM."""

from .adapter import TimeSeries
from .models import LSTM, ResNet

__all__ = ["LSTM", "ResNet", "TimeSeries"]
