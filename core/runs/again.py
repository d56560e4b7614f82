"""Plans to evaluate a finished run again: on its own test samples, or on other data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..config.document import Document, with_values
from ..data.manifest import Manifest
from ..data.samples import Splits, apart
from ..errors import ToughenError, listing
from ..progress import Progress
from ..task import is_classification
from . import manifests, migrate, targets
from .folder import RunFolder
from .loading import Trained
from .ordering import LABELS, Order
from .plan import Plan, read
from .recipe import Recipe, stated_data

CHANGED = (
    "The run's data has changed since it was made. Restore it or, to evaluate on other data, put "
    "that elsewhere and give its data.path."
)


@contextmanager
def blaming_changes() -> Iterator[None]:
    """For reading the rows of a stored manifest, which were all there when it was stored."""
    try:
        yield
    except ToughenError as error:
        if isinstance(error.__cause__, ModuleNotFoundError):
            raise
        raise ToughenError(f"{CHANGED}\n{error}") from error


@dataclass(frozen=True)
class Again:
    """`document` is the run's recipe, with the keys of this evaluation."""

    document: Document
    trained: Trained
    folder: RunFolder
    progress: Progress

    @property
    def changed_keys(self) -> list[str]:
        ours, theirs = stated_data(self.recipe().values), stated_data(self.trained.recipe.values)
        return [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]

    def recipe(self, **data: Any) -> Recipe:
        pairs = [(f"data.{key}", value) for key, value in data.items()]
        return Recipe.resolve(with_values(self.document, pairs), facts=self.trained.facts)

    def order_of(self, splits: Splits) -> Order | None:
        return Order.of_run(splits.classes, self.trained.classes, self.trained.facts)

    def stored(self) -> tuple[Manifest, str | None]:
        """The run's manifest, and the hash that its test samples must have, if that is known."""
        if self.folder.manifest_file.exists():
            digest = self.folder.identity()["parts"]["test_sha256"]
            return manifests.load(self.folder.manifest_file), digest
        return migrate.manifest(self)

    def plan(self) -> Plan:
        if not (changed := self.changed_keys):
            return self._own().announced(self.progress)
        try:
            splits = read(self.recipe(), self.trained.facts, self.progress)[1]
        except ToughenError:
            if plan := self._moved(changed, None):
                return plan.announced(self.progress)
            raise
        plan = self._as_trained(splits) or (None if splits.test else self._moved(changed, splits))
        if not plan and splits.test is None and not {"path", "name"} & set(changed):
            raise ToughenError(
                f"With {listing([f'data.{key}' for key in changed])} changed, the run's test split "
                "can't be found among its training samples. Leave that out, or give other samples "
                "as data.path."
            )
        return (plan or self._on_other(splits)).announced(self.progress)

    def _own(self) -> Plan:
        """On the rows that the run stored, whatever else the data has gained since."""
        manifest, digest = self.stored()
        if not manifest.rows:
            raise ToughenError(CHANGED)
        recipe, facts = self.recipe(), self.trained.facts
        try:
            splits = read(recipe, facts, self.progress, manifest)[1]
        except ToughenError:  # A training file may be gone, and only the test samples are needed.
            manifest = manifests.only_tested(manifest)
            with blaming_changes():
                splits = read(recipe, facts, self.progress, manifest)[1]
        if splits.test is None and not manifest.held_out:  # It knows no training row.
            splits = replace(splits, test=splits.train)
        order = self.order_of(splits)
        plan = order and Plan.divided(recipe, splits, order, facts, manifest)
        if not plan or digest not in (None, plan.data["test_sha256"]):
            raise ToughenError(CHANGED)
        return plan

    def _moved(self, changed: list[str], splits: Splits | None) -> Plan | None:
        """On the run's own rows, if they are all that lies at a new path."""
        if changed != ["path"]:
            return None
        try:
            plan = self._own()
        except ToughenError:
            return None
        is_all = splits is None or (plan.manifest and len(splits.train) <= len(plan.manifest.rows))
        return plan if is_all else None

    def _as_trained(self, splits: Splits) -> Plan | None:
        """If other keys or a new path still give the run's own test samples."""
        trained, recipe = self.trained, self.recipe()
        fewest = len(splits.classes) if is_classification(trained.task) else 1
        order = self.order_of(splits)
        labels = trained.facts.get(LABELS, len(trained.classes))
        if not order or len(splits.train) <= fewest or len(order.outputs) != labels:
            return None
        try:  # With the run's own seed, since another would draw from the training samples.
            plan = Plan.divided(recipe, splits, order, trained.facts, trained.recipe.seed)
        except ToughenError:
            return None
        is_own = plan.data["test_sha256"] == self.folder.identity()["parts"]["test_sha256"]
        return plan if is_own else None

    def _on_other(self, splits: Splits) -> Plan:
        trained, recipe = self.trained, self.recipe()
        test = targets.tasked(splits.test or splits.train, recipe.task(trained.facts))
        order = self.order_of(splits)
        is_partial = splits.target_kind == "numbers" and len(splits.classes) < len(trained.classes)
        if order and not is_partial and test.labels.ndim < 3:
            trained.require_fit(trained.classes, splits.facts, "The data")
            test = order.applied(test)
        else:
            trained.require_fit(splits.classes, splits.facts, "The data")
            if len(splits.classes) > 1 and test.labels.ndim == 2:
                raise ToughenError(
                    f"The data has the targets {listing(splits.classes)}, but the model gives "
                    f"{listing(trained.classes)}. Rename them, or map each to its output in "
                    "eval.classes."
                )
        test = apart(test, notes := list(splits.notes))
        notes.append(f"Evaluating on {len(test):,} samples, in place of the run's test split.")
        leaks = () if splits.test is None else splits.warnings  # Data taken whole has no sides.
        return Plan(
            recipe, splits.train, test, trained.classes, trained.facts, notes, warnings=leaks
        )
