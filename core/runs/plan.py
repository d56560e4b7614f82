"""A recipe together with its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from ..data import Samples, sample_across_classes, split
from ..errors import ToughenError
from ..randomness import seeded
from ..recipes.document import Document
from ..recipes.recipe import Recipe
from .weights import load_weights

TEST_SHARE = 0.2


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    train: Samples
    test: Samples
    classes: list[str]
    facts: dict[str, Any]
    notes: Sequence[str]

    @classmethod
    def of(cls, document: Document, *, trust: bool = True, split_seed: int | None = None) -> Self:
        """Check the recipe, read its data, and fill in the defaults that depend on the data.

        Args:
            split_seed: Divides data that has no test part, in place of the recipe's seed.
        """
        draft = Recipe.resolve(document, trust=trust)
        adapter = draft.adapter()
        splits = adapter.read()
        if len(splits.classes) < 2:
            raise ToughenError(
                f"The training data has only the class {', '.join(splits.classes)}; a classifier "
                "needs two or more. Check which part of the data holds the labels."
            )
        facts = {**splits.facts, "classes": len(splits.classes)}
        recipe = Recipe.resolve(
            document, facts=facts, suggested=adapter.suggest(splits), trust=trust
        )
        train, test, notes = splits.train, splits.test, list(splits.notes)
        if test is None:
            seed = recipe.seed if split_seed is None else split_seed
            train, test = split(train, TEST_SHARE, seed)
            if not len(test):
                raise ToughenError(
                    "No class has two samples, so none can be set aside for testing."
                )
            notes.append(
                f"The data has no test part, so {len(test):,} of its {len(splits.train):,} samples "
                f"were set aside in a stratified split with seed {seed}."
            )
        return cls(recipe, train, test, list(splits.classes), facts, notes)

    @property
    def attacked(self) -> Samples:
        """The test samples to evaluate on."""
        limit = self.recipe.evaluating.limit or len(self.test)
        return sample_across_classes(self.test, limit, self.recipe.seed)

    @cached_property
    def data(self) -> dict[str, Any]:
        """What was read, as `results.json` records it."""
        test = self.test.digest()
        return {
            "train": len(self.train),
            "test": len(self.test),
            "classes": self.classes,
            "sha256": sha256(f"{self.classes}{self.train.digest()}{test}".encode()).hexdigest(),
            "test_sha256": test,
            "notes": list(self.notes),
        }

    def new_model(self) -> nn.Module:
        """The model before training: seeded, or from `model.weights`."""
        with seeded(torch.device("cpu"), self.recipe.seed, "model"):
            model = self.recipe.model(self.facts)
        if weights := self.recipe.values["model"].get("weights"):
            load_weights(model, Path(weights))
        return model
