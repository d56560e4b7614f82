"""What a caller of `fit` may bring that no recipe can name."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import nn

from ..data.samples import Samples
from .loaders import LoaderOrder
from .scheduling import OptimizerSetup


@dataclass(frozen=True)
class OwnSetup:
    """Each part replaces what the settings would do.

    Attributes:
        validation: Samples to validate on, so that none of the training data is held out.
        order: Where each epoch's batches come from.
        held: Modules that stay in eval mode.
    """

    validation: Samples | None = None
    order: LoaderOrder | None = None
    optimization: OptimizerSetup = field(default_factory=OptimizerSetup)
    held: Sequence[nn.Module] = ()
