"""Keeps each output of a model that is trained further for the class that it stood for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import nn

from ..data.classes import ClassNames
from ..data.matching import match_classes
from ..data.samples import Renumbered, Samples
from ..errors import ToughenError, listing
from ..models.answers import answers
from ..models.devices import move
from ..models.hooks import Hooks, class_names
from ..task import is_classification
from . import agreement, heads
from .heads import Facts
from .recipe import Recipe

# The fact that gives the class of each label that is spelt otherwise.
ALIASES = "label_classes"
# The fact that counts the training data's labels, if the model has more outputs or fewer.
LABELS = "label_count"
# Numbers aren't looked for among the outputs of a larger head that has names, such as ImageNet's.
MOST_NUMBERED = 100


@dataclass(frozen=True)
class Order:
    """The name of each of a model's outputs, and the output for each of the data's labels."""

    classes: list[str]
    outputs: dict[str, int]

    @classmethod
    def named(cls, outputs: Mapping[str, int], count: int, names: Sequence[str] | None) -> Self:
        """An output goes by its own name if there are `names`, or else by its label or number."""
        labels = {output: label for label, output in outputs.items()}
        spare = [f"output {n}" if str(n) in outputs else str(n) for n in range(count)]
        return cls(list(names or (labels.get(n, spare[n]) for n in range(count))), dict(outputs))

    @classmethod
    def of_run(cls, labels: Sequence[str], classes: list[str], facts: Facts) -> Self | None:
        """None if the run has no class for one of the labels."""
        outputs = _by_name(labels, classes, facts.get(ALIASES, {}))
        return cls(classes, outputs) if len(outputs) == len(labels) else None

    @property
    def aliases(self) -> dict[str, str]:
        return {k: self.classes[n] for k, n in self.outputs.items() if k != self.classes[n]}

    def applied(self, samples: Samples) -> Samples:
        """The samples with their labels, or their columns of targets, in the outputs' order."""
        outputs = list(self.outputs.values())
        if outputs == list(range(len(self.classes))):
            return samples
        if is_classification(samples.task):
            return Renumbered(samples, torch.tensor(outputs))
        wider = samples.labels.new_zeros(len(samples), len(self.classes))
        wider[:, outputs] = samples.labels.reshape(len(samples), -1)
        return samples.with_targets(wider)


class Head:
    """The outputs that a recipe's model has before training. It is built only if need be.

    Attributes:
        facts: Those from which it is built with its own head.
        names: Those of its outputs, if it has any.
        count: How many there are, or 0 if it has no head with a meaning to keep.
        binding: Whether the user is asked if the labels can't be matched to it.
        aliases: The name for each label that an earlier run was trained on under another.
    """

    def __init__(self, recipe: Recipe, facts: Facts, train: Samples) -> None:
        self.recipe, self.facts, self.train = recipe, facts, train
        self.names: Sequence[str] | None = None
        self.count, self.binding, self.is_trained = 0, False, True
        self.keys, self.aliases = recipe.values["model"], dict[str, str]()
        if "weights" in self.keys:
            self._read_weights()
        elif heads.is_published(recipe):
            self._read_published()
        elif self.keys["name"] not in getattr(recipe.factories["data"], "models", {}):
            self._read_code()
        if self.names is not None and list(self.names) == _numbers(len(self.names)):
            self.names, self.binding = None, self.is_trained

    @cached_property
    def model(self) -> nn.Module:
        model, self.facts, _ = heads.with_own_head(self.recipe, self.facts)
        return model

    def matches(self, labels: Sequence[str]) -> dict[str, int]:
        """Those of the labels whose output is clear from its answers on the training samples."""
        size, model = self.recipe.eval_config.fixed_batch_size, move(self.model, self.recipe.device)
        found = agreement.concordance(model, self.train, len(labels), size)
        return {labels[label]: n for label, n in agreement.clear_matches(found).items()}

    def _read_weights(self) -> None:
        stored = heads.stored_in_weights(self.recipe)
        if heads.is_published(self.recipe) and "targets" not in stored.get("facts", {}):
            self.facts = _unscaled(self.facts)
        if names := heads.stored_names(stored):
            self.names, self.count = names, len(names)
            self.aliases = stored["facts"].get(ALIASES, {})
            if stored["facts"].get("classes") != self.facts["classes"]:
                self.facts = heads.with_outputs(self.recipe, self.facts, names)
            return
        self.count, published = self._width(), heads.published_head(self.recipe)
        own = None if heads.is_published(self.recipe) else class_names(self.model)
        listed = own or (published.names if published else None)
        self.names = listed if listed and len(listed) == self.count else None
        self.binding = bool(own) or self.names is None

    def _read_published(self) -> None:
        head, task = heads.published_head(self.recipe), self.train.task
        if not head or head.purpose or head.task not in (None, task.name):
            return
        if head.outputs < 2 and is_classification(task):
            return
        unscaled = _unscaled(self.facts)
        self.facts = heads.with_outputs(self.recipe, unscaled, head.names or _numbers(head.outputs))
        self.names, self.count = head.names, head.outputs
        if head.names is None and not _has_learnt(self.model):
            self.count = 0
        self.binding = head.names is None and (is_classification(task) or bool(head.task))

    def _read_code(self) -> None:
        self.names = class_names(self.model)
        if self.names and all(name.startswith("LABEL_") for name in self.names):
            self.names = None
        is_configured = self.names and Hooks.of(self.model).class_names is None
        if is_configured and len(self.names or ()) != self._width():
            self.names = None  # The code has replaced the head that its configuration describes.
        self.is_trained = heads.loads_own_weights(self.recipe, self.facts, self.model)
        if self.names:
            self.count, self.binding = len(self.names), True
            self.facts = self.facts | {"classes": self.count}
        elif self.is_trained:
            # Code that fixes its own seed, or starts its head at zero, has loaded nothing.
            self.count, self.binding = self._width(), not heads.looks_untrained(self.model)

    def _width(self) -> int:
        few = self.train.subset(torch.arange(min(2, len(self.train))))
        return answers(self.model, few, 2).shape[1]


def kept_order(
    recipe: Recipe, facts: Facts, labels: Sequence[str], train: Samples
) -> tuple[Order, Facts, list[str]]:
    """Each label's output, the facts that build a model with those outputs, and notes on that."""
    given = recipe.eval_config.classes
    as_read = Order(list(labels), {label: number for number, label in enumerate(labels)})
    if train.labels.shape[1:].numel() not in (1, len(labels)) or "horizon" in facts:
        if given is not None:
            raise ToughenError("eval.classes names outputs, and these have axes; leave it out.")
        return as_read, facts, []
    if given == "none":
        return as_read, _for_new_head(recipe, facts, as_read), []
    head = Head(recipe, facts, train)
    order: Order | None
    if given is not None:
        order, way = _as_given(head, labels), "eval.classes"
    elif head.count:
        order, way = _found(head, labels)
    else:
        return as_read, facts, []
    if order is None:
        order = _beside_shared(labels, head.names or [])
        note = f"The model's head isn't for these classes, so it learns {listing(order.classes)}."
        return order, _for_new_head(recipe, facts, order), [note]
    if not is_classification(train.task) and len(set(order.outputs.values())) < len(labels):
        raise ToughenError("eval.classes gives several targets one output; give each its own.")
    if train.task.target_kind == "numbers" and len(labels) < len(order.classes):
        raise ToughenError(
            f"The model has the outputs {listing(order.classes)}, but the data has only "
            f"{listing(labels)}. Name them all in data.label, or set eval.classes=none for a new "
            "head."
        )
    facts = head.facts if head.count else facts
    if heads.is_published(recipe) or not head.count:
        facts = heads.with_outputs(recipe, facts, order.classes)
    facts = facts | ({ALIASES: order.aliases} if order.aliases else {})
    if len(labels) != len(order.classes):
        facts[LABELS] = len(labels)
    if order == as_read:
        return order, facts, []
    pairs = listing(f"{label} as {output}" for label, output in order.outputs.items())
    note = f"The model's {len(order.classes):,} outputs keep their order, by {way}: {pairs}."
    if absent := len(order.classes) - len(set(order.outputs.values())):
        note += f" The data lacks the other {absent:,}, which training will make it forget."
    return order, facts, [note]


def _found(head: Head, labels: Sequence[str]) -> tuple[Order | None, str]:
    """By their names, or else by the model's answers or their numbers. None for other classes."""
    names, count = head.names, head.count
    outputs = _by_name(labels, names or [], head.aliases)
    if len(outputs) == len(labels):
        return Order.named(outputs, count, names and ClassNames(names).titles()), "their names"
    if len(labels) == count == 1:
        return Order.named({labels[0]: 0}, 1, None), ""
    are_numbers = set(labels) <= set(_numbers(count))
    may_be_among = names is None or (are_numbers and count < MOST_NUMBERED)
    if head.is_trained and (len(labels) == count or (len(labels) < count and may_be_among)):
        free = {k: n for k, n in head.matches(labels).items() if n not in outputs.values()}
        outputs = free | outputs
    rest = [label for label in labels if label not in outputs]
    if len(labels) == count and len(rest) == 1:
        outputs[rest.pop()] = min(set(range(count)) - set(outputs.values()), default=0)
    # Numbers say less than the model's own names do. Other labels may be those of other classes.
    titles = names if are_numbers else None
    if not rest:
        ordered = {label: outputs[label] for label in labels}
        return Order.named(ordered, count, titles), "its answers on the training data"
    from_zero = are_numbers and set(labels) == set(_numbers(len(labels)))
    agrees = from_zero and all(int(label) == output for label, output in outputs.items())
    if agrees and (len(labels) == count or names is None):
        return Order.named({label: int(label) for label in labels}, count, titles), "their numbers"
    as_sorted = {label: number for number, label in enumerate(labels)}
    if len(labels) == count <= 2 * len(outputs) and outputs.items() <= as_sorted.items():
        return Order.named(as_sorted, count, None), ""
    if head.binding:
        raise _question(head, labels)
    return None, ""


def _as_given(head: Head, labels: Sequence[str]) -> Order:
    given = head.recipe.given_classes(head.count or None)
    count = head.count or len(given if isinstance(given, list | tuple) else labels)
    outputs_of, names, _ = match_classes(labels, head.names, count, given)
    if merged := [label for label, outputs in outputs_of.items() if len(set(outputs)) > 1]:
        raise ToughenError(
            f"eval.classes gives {listing(merged)} several outputs, and training needs one for "
            "each label. Choose one, or set eval.classes=none for a new head."
        )
    return Order(ClassNames(names).titles(), {label: outputs_of[label][0] for label in labels})


def _by_name(
    labels: Sequence[str], names: Sequence[str], aliases: Mapping[str, str]
) -> dict[str, int]:
    spelt = {label: aliases.get(label, label) for label in labels}
    found = ClassNames(names).named(spelt.values())
    return {label: found[name] for label, name in spelt.items() if name in found}


def _beside_shared(labels: Sequence[str], names: Sequence[str]) -> Order:
    """A new head's order, in which a class that the old one had too keeps its place if it can."""
    shared = ClassNames(names).named(labels)
    places = {output: label for label, output in shared.items() if output < len(labels)}
    others = (label for label in labels if label not in places.values())
    classes = [places[n] if n in places else next(others) for n in range(len(labels))]
    return Order(classes, {label: classes.index(label) for label in labels})


def _for_new_head(recipe: Recipe, facts: Facts, order: Order) -> Facts:
    if heads.is_published(recipe):
        facts = heads.with_outputs(recipe, facts, order.classes)
    if "weights" not in recipe.values["model"]:
        return facts
    stored = heads.stored_in_weights(recipe).get("facts", {})
    is_unscaled = heads.is_published(recipe) and "targets" not in stored
    return (_unscaled(facts) if is_unscaled else facts) | {heads.NEW_HEAD: True}


def _question(head: Head, labels: Sequence[str]) -> ToughenError:
    source = head.keys.get("weights", head.keys["name"])
    known = f"the outputs {listing(head.names)}" if head.names else f"{head.count} unnamed outputs"
    example = f"'eval.classes=[{listing(labels, 4)}]'"
    if head.names or len(labels) != head.count:
        example = f"'eval.classes={{{labels[0]}: 0, …}}'"
    return ToughenError(
        f"{source} has {known}, and nothing shows which of them stands for which of the labels "
        f"{listing(labels)}. Training could swap their meanings. Name the outputs in their order "
        f"or map the labels to them, as in {example}. If these are other classes, "
        "eval.classes=none trains a new head."
    )


def _has_learnt(model: nn.Module) -> bool:
    """Not if its head is missing, or its last bias is still the zero that it started from."""
    biases = [weight for name, weight in model.named_parameters() if name.endswith(".bias")]
    is_blank = bool(biases) and not biases[-1].any()
    return not (Hooks.of(model).untrained or is_blank)


def _unscaled(facts: Facts) -> Facts:
    """A trained head gives its targets in their own units already."""
    return {key: value for key, value in facts.items() if key != "targets"}


def _numbers(count: int) -> list[str]:
    return [str(number) for number in range(count)]
