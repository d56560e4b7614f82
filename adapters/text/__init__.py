"""Text: SST-2, IMDB, tables and hub data, with an LSTM or any transformers classifier."""

from ..shared.extras import lazily

SERVES = "tokens"
__getattr__, __dir__, __all__ = lazily(__name__, __file__)
