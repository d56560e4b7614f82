"""Tables: rows of numbers, whole numbers, flags, categories and gaps, in named columns."""

from ..shared.extras import lazily

__getattr__, __dir__, __all__ = lazily(__name__, __file__)
