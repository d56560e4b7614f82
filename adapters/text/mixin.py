"""The mixin for the Trainer of transformers, which serves every modality."""

from ..trainer import RobustTrainerMixin as RobustTrainerMixin
