"""Training from Python."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..attacks.goal import Target
from ..config.components import METHODS, find
from ..config.schema import Errors, parameters, validate
from ..data.inputs import Data, as_samples, is_labelled
from ..data.samples import Samples, WithoutTargets
from ..data.sources import Source
from ..errors import ToughenError, did_you_mean
from ..methods.base import Method
from ..models.adoption import adopted, task_for
from ..models.answers import answers
from ..models.black_box import box_in
from ..models.frames import tabled
from ..models.hooks import class_names
from ..models.onnx.model import UNTRAINABLE, onnx_in
from ..progress import Progress, as_progress
from ..runtime.devices import Device
from ..task import Task
from ..threats.base import Threat, require_threat
from ..threats.constrained import constraints_in
from ..threats.norms import LInf
from ..training.freezing import held_in_eval
from ..training.history import record_history
from ..training.loaders import following_loader
from ..training.loop import Trainer
from ..training.own import OwnSetup
from ..training.scheduling import OPTIMIZER_KEYS, OptimizerSetup
from ..training.self_training import pseudo_labels
from ..training.settings import TrainConfig
from .opening import open_model, opened_if_named

Model = TypeVar("Model", bound=nn.Module)


@checked
def fit(
    model: Model | str | Path,
    data: Data,
    *,
    method: str | Mapping[str, Any] | Method | type[Method] = "auto",
    threat: Threat | None = None,
    target: Any = None,
    task: Task | None = None,
    mask: Tensor | None = None,
    axes: str | None = None,
    tokenizer: Any = None,
    unlabelled: Data = None,
    teacher: Any = None,
    scheduler: Any = None,
    scheduler_every: Literal["epoch", "step"] | None = None,
    seed: int = 0,
    device: Device = None,
    progress: Progress | bool | None = None,
    **settings: Any,
) -> Model:
    """Train a model in place, and return it in eval mode. `history_of` then gives its metrics.

    ABNN and OUDefend add layers around the model, so go on with the one that is returned. Layers
    that are frozen and in eval mode stay so, and keep their BatchNorm statistics.

    Whatever went wrong in training, such as catastrophic overfitting, is issued as a warning.

    Args:
        model: A module, or a name that `open_model` takes, whose module is trained and returned.
        data: As for `evaluate`, with labels, which may be soft. A DataLoader's batch size, sampler
            and collation are used.
        method: A name such as "trades", a mapping such as {"name": "trades", "beta": 3}, or a
            Method.
        threat: What to train against; by default the method's own.
        target: For a table, the class that the attacker wants. Its own rows aren't attacked.
        task: As for `evaluate`.
        mask: True where the inputs hold data. Nothing else is perturbed.
        axes: The inputs' axes after the first, such as "CT", for methods that need them.
        tokenizer: As for `evaluate`.
        unlabelled: Further inputs, as `data` gives them. Any labels of theirs aren't used.
        teacher: The model that labels those, with outputs in the same order. By default it is
            `model` as it starts or, if that is untrained, a copy that first learns `data`.
        scheduler: A scheduler of the `optimizer`, or a function of the optimiser that gives one.
        scheduler_every: When it steps. By default each epoch, but for OneCycleLR and CyclicLR.
        device: Where the model trains and is left: "cpu", "cuda", "cuda:1" or "mps". By default a
            model on a GPU stays there, and one on the CPU goes to CUDA if there is one.
        settings: Any `train` key of a recipe, such as `epochs`, `batch_size` or `lr`. `validation`
            may also be data, and `optimizer` an optimiser or a function of the weights.
    """
    model = opened_if_named(model)
    if not isinstance(model, nn.Module) or box_in(model):
        raise ToughenError(
            f"fit trains an nn.Module, and got a {type(model).__name__}. A black box has no "
            "gradient to train with; call fit(model, data, threat=…) with a network."
        )
    if onnx_in(model):
        raise ToughenError(UNTRAINABLE)
    if teacher is not None and unlabelled is None:
        raise ToughenError("A teacher labels the inputs of unlabelled=; give those too.")
    method = _as_method(method)
    if threat is not None:
        require_threat(threat)
    optimizer, held_out = _own_optimizer(settings), _own_validation(settings)
    config = _config(method, settings, optimizer is not None)
    threat = threat or method.threat
    if threat is None and method.defends:
        raise ToughenError("Say what to train against, as in fit(…, threat=LInf(0.1)).")
    rows = partial(tabled, model, threat=threat or LInf(0))
    _, data, on_rows = rows(data)
    held_out, unlabelled = (
        part if part is None else rows(part, threat=on_rows)[1] for part in (held_out, unlabelled)
    )
    threat = on_rows if target is None else _sparing(on_rows, target, model)
    optimization = OptimizerSetup(optimizer, scheduler, scheduler_every, settings)
    with torch.inference_mode(False), ExitStack() as stack:
        shown = stack.enter_context(as_progress(progress))
        learner, data = adopted(model, data, tokenizer, task_for(model, data, task))
        samples, validation = _labelled(data, mask, axes, "The data"), None
        shared = mask if mask is not None and len(mask) == 1 else None
        if held_out is not None:
            held_out = adopted(model, held_out, tokenizer, samples.task)[1]
            validation = _labelled(held_out, shared, axes, "The validation data")
        order, config = following_loader(data, samples, config, settings)
        read = partial(_unlabelled, unlabelled, tokenizer, samples.task, shared, axes)
        more = None if unlabelled is None else _more(read, model, teacher, samples, config)
        order = None if more else order  # A loader's sampler knows only its own samples.
        stack.enter_context(optimization.leaving_out(model))
        own = OwnSetup(validation, order, optimization, held_in_eval(learner))
        trainer = Trainer(learner, method, threat, config, seed, shown, own, device=device)
        record_history(model, [])
        outcome = trainer.run(samples, on_epoch=partial(record_history, model), more=more)
    for caution in outcome.warnings:
        warnings.warn(caution.message, stacklevel=3)
    trained = model if trainer.design is None else trainer.model
    history = [row | {"kept": row["epoch"] == outcome.kept_epoch} for row in outcome.history]
    record_history(model, history)
    record_history(trained, history)
    return trained  # type: ignore[return-value]


def _sparing(threat: Threat, target: Any, model: nn.Module) -> Threat:
    wanted = Target.of(target, class_names(model))
    if wanted.classes.ndim or not constraints_in(threat):
        raise ToughenError("In training, target is one class, and needs a Constrained threat.")
    return threat.sparing(int(wanted.classes))


def _as_method(method: Any) -> Method:
    if isinstance(method, type) and issubclass(method, Method):
        needs = (p.name for p in parameters(method).values() if p.default is p.empty)
        if needed := next(needs, None):
            raise ToughenError(f"{method.__name__} needs its {needed}; pass an instance of it.")
        method = method()
    if isinstance(method, Method):
        return method
    given = dict(method) if isinstance(method, Mapping) else {"name": method}
    if not isinstance(name := given.pop("name", ""), str):
        raise ToughenError(f"method must be a name, such as 'trades', or a Method, not {name!r}.")
    factory, errors = find(name, METHODS, "method"), Errors()
    given = validate(factory, given, "method.", errors, supplied=["threat"])
    errors.report()
    if not isinstance(made := factory(**given), Method):
        raise ToughenError(f"{name} gives a {type(made).__name__}; name a subclass of Method.")
    return made


def _own_optimizer(settings: dict[str, Any]) -> Any:
    given = settings.get("optimizer")
    own = isinstance(given, torch.optim.Optimizer) or callable(given)
    return settings.pop("optimizer") if own else None


def _own_validation(settings: dict[str, Any]) -> Data | None:
    given = settings.get("validation")
    if given is None or isinstance(given, Real | str):
        return None
    settings["validation"] = 0
    return given


def _config(method: Method, settings: Mapping[str, Any], own_optimizer: bool) -> TrainConfig:
    errors, keys = Errors(), parameters(TrainConfig)
    for key in settings.keys() - keys.keys():
        if (hint := did_you_mean(key, {*keys, *parameters(fit)})) != did_you_mean(key, keys):
            raise ToughenError(f"fit takes no {key}.{hint}")
    typed = validate(TrainConfig, {**method.preferred, **settings}, "", errors)
    errors.report()
    config = TrainConfig(**typed)
    for note in config.ignored(settings.keys() - (OPTIMIZER_KEYS if own_optimizer else ())):
        warnings.warn(note, stacklevel=4)
    return config


def _unlabelled(
    data: Data, tokenizer: Any, task: Task, mask: Tensor | None, axes: str | None, model: Any
) -> tuple[nn.Module, Samples]:
    """The model as it takes these inputs, and the inputs."""
    model, data = adopted(model, data, tokenizer, task)
    samples = WithoutTargets(as_samples(data, mask, axes), task)
    samples.labelled = False
    return model, samples


def _more(
    read: Callable[[Any], tuple[nn.Module, Samples]],
    model: nn.Module,
    teacher: Any,
    labelled: Samples,
    config: TrainConfig,
) -> Samples:
    more = read(model)[1]
    if teacher is None:
        return more
    outputs = answers(*read(open_model(teacher)), config.batch_size)
    return more.with_targets(pseudo_labels(outputs, labelled), labelled.task)


def _labelled(data: Data, mask: Tensor | None, axes: str | None, what: str) -> Samples:
    if not is_labelled(data):
        raise ToughenError(
            f"{what} has no labels, which training needs; pass (x, y), or give each sample a key "
            "labels."
        )
    if isinstance(data, Source) and data.is_stream:
        warnings.warn(
            "A stream is read once into memory and shuffled there, so whatever it draws at random "
            "stays the same in every epoch. A Dataset with a length is read anew.",
            stacklevel=4,
        )
    return as_samples(data, mask, axes)
