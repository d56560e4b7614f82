"""A checked recipe, with every default written out, and the components that it builds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import nn

from ..config import components
from ..config.components import METHODS, TASKS, THREATS
from ..config.document import COMPONENTS, Document
from ..config.schema import Errors, as_json, convert, parameters, validate
from ..data.adapter import Adapter
from ..data.columns import TableSchema
from ..errors import ToughenError, did_you_mean, listing
from ..evaluation.settings import EvalConfig
from ..evaluation.suites import choice
from ..evaluation.suites.base import Suite
from ..evaluation.suites.certify import Certify
from ..methods.base import Method
from ..models.box_setup import answering
from ..models.files import ModelFile
from ..models.frames import inputs_of, reading
from ..models.opening import opened
from ..runtime.devices import choose_device
from ..task import Task
from ..threats.base import Threat
from ..threats.words import WordSwaps
from ..training.settings import TrainConfig
from . import networks
from .channels import by_channel
from .naming import component, imported, model_digest
from .trust import Admit, Code

# Keys of `train` that take a suggestion only where the recipe asks for it, with the value `auto`.
OPT_IN = ("eps_hold", "head_first", "augment")
# Keys of `model` that every model takes, and that don't go to its constructor.
WEIGHT_KEYS = {"weights": Path, "weights_prefix": str}
# Likewise of `data`, for every adapter.
UNLABELLED_KEYS = {"unlabelled": Path, "teacher": str | dict[str, Any]}
# Where a recipe's settings hold the `threat` keys that go to its adapter.
CONSTRAINTS = "constraints"


def _admitted(code: Code) -> None:
    """For a document whose code has been admitted already."""


@dataclass(frozen=True)
class Recipe:
    """What a run is made from.

    Attributes:
        values: The recipe as JSON values, which is how a run stores it.
        factories: The class or function of the adapter and of each component.
        settings: Each section's arguments, in the types that its constructor asks for.
        names_task: Whether the document names its task. If not, the task is classification here,
            and the data or the model may yet call for another.
        device_name: The key `device`. It isn't among the values, since no result depends on it.
        facts: Those of its data, once they are known.
    """

    values: dict[str, Any]
    factories: dict[str, Callable[..., Any]]
    settings: dict[str, dict[str, Any]]
    names_task: bool
    device_name: str | None = None
    facts: Mapping[str, Any] | None = None

    @classmethod
    def resolve(
        cls,
        document: Document,
        *,
        facts: Mapping[str, Any] | None = None,
        suggested: Mapping[str, Mapping[str, Any]] | None = None,
        admit: Admit = _admitted,
    ) -> Self:
        """Check a document, and report all its errors together.

        Args:
            facts: What the data tells a model's constructor. Until they are known, a missing value
                isn't an error, since the data may yet give it.
            suggested: The adapter's defaults for this data.
            admit: Decides on the code that the document names. It must be given wherever a
                document is first read.
        """
        if not isinstance(document.get("adapter"), str):
            raise ToughenError(
                f"The recipe names no adapter; add one of {listing(components.adapters())}."
            )
        if not (names_task := bool(document.get("task", {}).get("name"))):
            document = document | {"task": {"name": "classification"}}
        keys = document.get("data", {})
        adapter = imported("adapter", document["adapter"], components.adapters(), keys, admit)
        draft = _Draft(document, facts, suggested or {}, admit, adapter)
        for section in ("data", *COMPONENTS, "train", "eval"):
            draft.add(section)
        values, errors = draft.values, draft.errors
        values["seed"] = convert(
            document.get("seed") or 0, Annotated[int, Field(ge=0, lt=2**63)], "seed", errors
        )
        values["guessed"] = _guessed(document.get("guessed") or [], values["data"], errors)
        errors.report()
        if (device := document.get("device")) is not None:
            choose_device(device)
        return cls(values, draft.factories, draft.settings, names_task, device, facts)

    def completed(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A stored recipe, with the default of each key that it leaves out, to compare with this.

        Only the sections that have this recipe's adapter or component are filled in.
        """
        found = dict(stored)
        for section, factory in self.factories.items():
            if _name_of(stored, section) == _name_of(self.values, section):
                defaults = as_json(validate(factory, {}, "", Errors(), complete=False))
                missing = (self.values[section].keys() & defaults.keys()) - stored[section].keys()
                found[section] = stored[section] | {key: defaults[key] for key in missing}
        return found

    @property
    def seed(self) -> int:
        return int(self.values["seed"])

    @property
    def device(self) -> torch.device:
        return choose_device(self.device_name)

    @property
    def model_file(self) -> Path | None:
        """The file of a whole model, if the recipe names one."""
        file = ModelFile.in_recipe(self.values["model"]["name"])
        return file.path if file else None

    @property
    def is_finished(self) -> bool:
        """Whether its model is a file, an estimator or a function, and isn't built from keys."""
        return getattr(self.factories["model"], "func", None) is opened

    @property
    def train_config(self) -> TrainConfig:
        return TrainConfig(**self.settings["train"])

    @property
    def eval_config(self) -> EvalConfig:
        return EvalConfig(**self.settings["eval"])

    def adapter(self) -> Adapter:
        adapter = self._build("data", Adapter)
        adapter.guessed, adapter.finished = tuple(self.values["guessed"]), self.is_finished
        if self.is_finished:
            output = self.values["model"].get("output")
            vars(adapter)["declared_inputs"] = lambda: inputs_of(
                self.factories["model"](output=output)
            )
        if self.names_task:
            adapter.target_kind = self.task().target_kind
        return adapter

    def given_classes(self, outputs: int | None = None) -> Any:
        """`eval.classes`, with a file read as a list or a mapping."""
        given = self.eval_config.classes
        return self.adapter().read_classes(given, outputs) if isinstance(given, Path) else given

    def task(self, facts: Mapping[str, Any] | None = None) -> Task:
        """With what its training targets gave the settings that the recipe leaves open."""
        return self._build("task", Task).with_defaults((facts or {}).get("task", {}))

    def threat(self) -> Threat:
        return self._constrained(self._build("threat", Threat))

    def _constrained(self, threat: Threat) -> Threat:
        if (keys := getattr(self.factories["data"], "threat_keys", None)) is None:
            return threat
        assert self.facts is not None, "An adapter constrains a threat by the facts of its data."
        try:
            return self.adapter().constrained(
                threat, self.facts, keys(**self.settings[CONSTRAINTS])
            )
        except ToughenError as error:
            raise ToughenError(f"In threat: {error}") from error

    def further_threats(self) -> list[Threat]:
        """Those of `eval.threats`, and the word swaps that `eval.swaps` is short for.

        Word swaps go with a threat to the embeddings, whose figure says little about words.
        """
        own, config = self.threat(), self.eval_config
        found = [_further_threat(item, Errors(), _admitted) for item in config.threats]
        if config.swaps and own.attack_family != "discrete":
            found.append(WordSwaps(config.swaps))
        threats = (self._constrained(threat) for threat in found if threat is not None)
        return [threat for threat in threats if threat.describe() != own.describe()]

    def method(self, trust: bool = False) -> Method:
        """`trust` is for any run folder that the method opens."""
        needs_threat = "threat" in parameters(self.factories["method"])
        method = self._build("method", Method, {"threat": self.threat()} if needs_threat else {})
        method.trusted = trust
        return method

    def suites(self) -> list[tuple[Suite, dict[str, Any]]]:
        """Each distinct item of `eval.suite`, with the keys that the recipe gives it."""
        config, method = self.eval_config, self.values["method"]
        found: list[tuple[Suite, dict[str, Any], Any]] = []
        for item in config.suite:
            name, factory, keys = choice.resolved(item, "eval.suite.", Errors())
            shared = {}
            if factory is Certify:
                own = method["sigma"] if method["name"] == "smoothing" else None
                shared = {
                    "sigma": config.sigma or own,
                    "draws": config.draws,
                    "alpha": config.alpha,
                }
            suite, keys = choice.built(name, factory, shared | keys), as_json(keys)
            twins = [f for s, k, f in found if (s.name, k) == (suite.name, keys)]
            if twins and twins != [factory]:
                raise ToughenError(
                    f"eval.suite has two suites called {suite.name}, whose results couldn't be "
                    "told apart; rename one."
                )
            if not twins:
                found.append((suite, keys, factory))
        return [(suite, keys) for suite, keys, _ in found]

    def suite_files(self) -> dict[str, str]:
        """The hash of each file that `eval.suite` names."""
        names = (item if isinstance(item, str) else item["name"] for item in self.eval_config.suite)
        files = [file for file in map(components.file_of, names) if file]
        return {f"eval.suite.{n}": components.digest(Path(file)) for n, file in enumerate(files)}

    def model(self, facts: Mapping[str, Any]) -> nn.Module:
        """A new model, given the facts that its constructor names and the recipe doesn't set."""
        wanted = parameters(self.factories["model"])
        supplied = {k: v for k, v in facts.items() if k in wanted}
        supplied |= networks.keys_for(self.factories["model"], self.values["model"], facts)
        model = self._build("model", nn.Module, supplied)
        adapter, name = self.factories["data"], self.values["model"]["name"]
        own = name in getattr(adapter, "models", {})
        if "targets" in facts and (own or self.factories["model"] is adapter.published):  # type: ignore[attr-defined]
            model = self.adapter().with_head(model, facts)
        if "schema" in facts:
            model = reading(model, TableSchema.from_json(facts["schema"]), facts["has_gaps"])
        return answering(model, self.task(facts), facts.get("reads"))

    def files(self) -> dict[str, str]:
        """The hash of each file of code or weights that the recipe names."""
        names = {"adapter": self.values["adapter"]}
        names |= {section: self.values[section]["name"] for section in COMPONENTS}
        paths = {key: components.file_of(name) for key, name in names.items()}
        if Path(names["model"]).is_absolute() and Path(names["model"]).is_dir():
            paths["model"] = names["model"]
        paths["model.weights"] = self.values["model"].get("weights")
        paths |= {f"method.{key}": str(path) for key, path in self.method().files().items()}
        paths |= {f"threat.{key}": str(path) for key, path in self.threat().files().items()}
        paths |= {f"data.{key}": str(path) for key, path in self.adapter().files().items()}
        digests = {key: components.digest(Path(path)) for key, path in paths.items() if path}
        if file := self.model_file:
            digests["model"] = model_digest(file)
        return digests | self.suite_files()

    def sources(self) -> dict[str, list[str]]:
        """For each component that is the user's own code, the hashes of its source files."""
        files = {role: code.files() for role, code in components_in(self.values).items()}
        return {role: list(map(components.digest, own)) for role, own in files.items() if own}

    def _build(self, section: str, kind: type, supplied: Mapping[str, Any] | None = None) -> Any:
        try:
            built = self.factories[section](**{**(supplied or {}), **self.settings[section]})
        except ToughenError as error:
            raise ToughenError(f"In {section}: {error}") from error
        if section == "model" and not isinstance(built, kind) and hasattr(built, "predict"):
            built = opened(built).network
        if not isinstance(built, kind):
            raise ToughenError(
                f"The recipe's {section} gives a {type(built).__name__}, which must be a subclass "
                f"of {kind.__name__}."
            )
        return built


class _Draft:
    """A recipe whose sections are being checked, with the arguments of `Recipe.resolve`."""

    def __init__(
        self,
        document: Document,
        facts: Mapping[str, Any] | None,
        suggested: Mapping[str, Mapping[str, Any]],
        admit: Admit,
        adapter: Any,
    ) -> None:
        self.document, self.facts, self.suggested, self.admit = document, facts, suggested, admit
        self.factories = {"data": adapter, "train": TrainConfig, "eval": EvalConfig}
        self.values: dict[str, Any] = {"adapter": components.located(str(document["adapter"]))}
        self.settings, self.errors = dict[str, dict[str, Any]](), Errors()

    def add(self, section: str) -> None:
        given, errors = dict(self.document.get(section, {})), self.errors
        try:
            head = self._component(section, given) if section in COMPONENTS else {}
        except ToughenError as error:
            errors.append(str(error))
            return
        if section == "data":
            head = self._shared(section, given, UNLABELLED_KEYS)
        if section == "model" and (trials := given.pop(networks.KEY, None)) is not None:
            head |= networks.to_try(self.factories[section], trials, given, errors)
        given = by_channel(given, self.facts) if section == "threat" else given
        factory, offered = self.factories[section], self._offered(section, given)
        suites = given.pop("suite", offered.pop("suite", "fast")) if section == "eval" else None
        accepted = parameters(factory)
        head |= self._constraints(given, offered) if section == "threat" else {}
        supplied = {"model": ["classes", *(self.facts or ())], "method": ["threat"]}
        settings = self.settings[section] = validate(
            factory,
            {key: value for key, value in offered.items() if key in accepted} | given,
            f"{section}.",
            errors,
            supplied=supplied.get(section, ()),
            complete=self.facts is not None or section not in ("model", "threat"),
        )
        if section == "model":
            for key in ("weights", *networks.varied(head)):
                settings.pop(key, None)
        if section == "eval":
            settings["suite"] = _suite_items(suites, errors, self.admit)
            for item in settings.get("threats", ()):
                _further_threat(item, errors, self.admit)
        self.values[section] = as_json(head | settings)

    def _component(self, section: str, given: dict[str, Any]) -> dict[str, Any]:
        """Finds its factory, and takes from `given` the keys that don't go to that."""
        adapter = self.factories["data"]
        models = getattr(adapter, "models", {})
        registry = {"task": TASKS, "model": models, "method": METHODS, "threat": THREATS}[section]
        fallback = {"model": next(iter(models), ""), "method": "auto", "threat": "linf"}
        name = str(given.pop("name", None) or fallback[section])
        files = self._shared(section, given, WEIGHT_KEYS if section == "model" else {})
        found = component(section, name, registry, given, adapter, self.admit, self.facts or ())
        self.factories[section], name = found
        return {"name": name, **files}

    def _constraints(self, given: dict[str, Any], offered: dict[str, Any]) -> dict[str, Any]:
        """Takes the keys that the adapter adds to every threat from `given`, and checks them."""
        if (factory := getattr(self.factories["data"], "threat_keys", None)) is None:
            return {}
        names = parameters(factory)
        own = {key: value for key, value in offered.items() if key in names}
        own |= {key: given.pop(key) for key in names if key in given}
        self.settings[CONSTRAINTS] = validate(factory, own, "threat.", self.errors)
        return self.settings[CONSTRAINTS]

    def _shared(self, section: str, given: dict[str, Any], types: Mapping[str, Any]) -> Any:
        """Takes these keys from `given`, and returns those that have a value."""
        stated = ((key, given.pop(key, None)) for key in types)
        return {
            key: convert(value, types[key], f"{section}.{key}", self.errors)
            for key, value in stated
            if value is not None
        }

    def _offered(self, section: str, given: dict[str, Any]) -> dict[str, Any]:
        """The adapter's suggestions. A key of `OPT_IN` that asks for one leaves `given`."""
        offered = dict(self.suggested.get(section, {}))
        if section == "train":
            offered = getattr(self.factories.get("method"), "preferred", {}) | offered
            for key in OPT_IN:
                (given if given.get(key) == "auto" else offered).pop(key, None)
        if getattr(self.factories[section], "eps_unit", "distance") != "distance":
            offered.setdefault("height", None if "bounds" in offered else offered.get("eps"))
            offered.pop("eps", None)  # It suits a norm, and is no count of words or pixels.
        return offered


def components_in(values: Mapping[str, Any]) -> dict[str, Code]:
    """By its role, each component that a resolved recipe names. Nothing is imported."""
    named = {role: _name_and_keys(values[role]) for role in COMPONENTS}
    named["adapter"] = values["adapter"], values["data"]
    for key in ("suite", "threats"):
        items = enumerate(values["eval"][key])
        named |= {f"eval.{key}.{n}": _name_and_keys(item) for n, item in items}
    return {role: Code(role, name, keys) for role, (name, keys) in named.items()}


def stated_data(values: Mapping[str, Any]) -> dict[str, Any]:
    """The `data` keys of a resolved recipe that have a value, and weren't guessed."""
    keys = ((key, value) for key, value in values["data"].items() if key not in UNLABELLED_KEYS)
    return {key: value for key, value in keys if value is not None and key not in values["guessed"]}


def _guessed(written: Any, data: Mapping[str, Any], errors: Errors) -> list[str]:
    before = len(errors)
    names = convert(written, list[str], "guessed", errors)
    if len(errors) == before and (unknown := [name for name in names if name not in data]):
        errors.append(
            f"guessed names {listing(unknown)}, which data lacks.{did_you_mean(unknown[0], data)} "
            f"The keys of data are {listing(data, 30)}."
        )
    return list(names) if len(errors) == before else []


def _name_of(values: Mapping[str, Any], section: str) -> str | None:
    """The adapter or the component whose keys a section holds."""
    name: str | None = values["adapter"] if section == "data" else values[section].get("name")
    return name


def _suite_items(written: Any, errors: Errors, admit: Admit) -> tuple[str | dict[str, Any], ...]:
    """`eval.suite` as a run stores it: a plain name for an item that sets no keys."""
    items: list[str | dict[str, Any]] = []
    for item in written if isinstance(written, list | tuple) and written else [written]:
        try:
            name, keys = _name_and_keys(item)
            if isinstance(name, str):
                imported("suite or attack", name, components.SUITES, keys, admit)
            name, _, keys = choice.resolved(item, "eval.suite.", errors)
        except ToughenError as error:
            errors.append(str(error))
            continue
        name = name.lower() if name.lower() in components.SUITES else components.located(name)
        items.append({"name": name, **keys} if keys else name)
    return tuple(items)


def _further_threat(item: str | Mapping[str, Any], errors: Errors, admit: Admit) -> Threat | None:
    (name, keys), before = _name_and_keys(item), len(errors)
    try:
        factory = imported("threat", str(name), THREATS, keys, admit)
        keys = validate(factory, keys, "eval.threats.", errors)
        return factory(**keys) if len(errors) == before else None
    except ToughenError as error:
        errors.append(f"In eval.threats: {error}")
        return None


def _name_and_keys(item: Any) -> tuple[Any, dict[str, Any]]:
    keys = dict(item) if isinstance(item, Mapping) else {"name": item}
    return keys.pop("name", None), keys
