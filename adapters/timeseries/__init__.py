"""Time series: tables, recordings, .ts, ARFF and .npz files, with a 1D ResNet and an LSTM."""

from ..shared.extras import lazily

SERVES = "CT"
__getattr__, __dir__, __all__ = lazily(__name__, __file__)
