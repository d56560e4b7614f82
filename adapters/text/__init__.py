"""Text: SST-2, IMDB, tables and hub data, with an LSTM or any transformers classifier."""

from ..shared.extras import needing

with needing("text"):
    from .adapter import Text
    from .models import LSTM
    from .pretrained import Pretrained
    from .trainer import RobustTrainerMixin

__all__ = ["LSTM", "Pretrained", "RobustTrainerMixin", "Text"]
