"""Time series: tables, recordings, .ts, ARFF and .npz files, with a 1D ResNet and an LSTM.

Names are imported on first use, since the classifier for sktime takes a second to load.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
