"""The built-in modalities, and the base class for an adapter that only finds and decodes.

Names are imported on first use, since they need torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
