"""Robust training inside a transformers Trainer, for any modality."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from toughen.core import (
    FDCR,
    IBP,
    MTLIBP,
    Batch,
    ClassNames,
    DeclaredHead,
    Method,
    MultiLabel,
    Regression,
    Task,
    ToughenError,
    as_batch,
)

from .shared.classes import first_few

# The axes that transformers gives an input of this name and number of dimensions.
AXES = {
    ("pixel_values", 4): "CHW",
    ("pixel_values", 5): "TCHW",
    ("pixel_values_videos", 5): "TCHW",
    ("input_values", 2): "T",
    ("input_values", 3): "TC",
    ("past_values", 3): "TC",
}
TASKS = {"regression": Regression(), "multi_label_classification": MultiLabel()}


class RobustTrainerMixin:
    """Put it before `Trainer` among the bases, and pass `method=` beside the usual arguments.

    Training minimises the method's loss. The Trainer's own evaluation stays as it is.

    Args:
        method: With its threat, as in PGDAT(LInf(0.05)).
        eps_warmup: The share of training over which the budget rises linearly from 0.
        axes: The attacked input's axes after the first, where its name doesn't tell them.
        task: Such as Regression() or MultiLabel(); by default as the model's `problem_type` says.
    """

    accelerator: Any
    args: Any
    compute_loss_func: Any
    eval_dataset: Any
    label_names: Any
    model: Any
    state: Any
    train_dataset: Any

    def __init__(
        self,
        *args: Any,
        method: Method,
        eps_warmup: float = 0.0,
        axes: str | None = None,
        task: Task | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(method, Method) or method.state_dict() or _changes_architecture(method):
            raise ToughenError(
                "A Trainer neither trains nor saves a method's own state or layers, so method= "
                "must be one that has none, such as PGDAT(LInf(0.05)). For any other, use fit."
            )
        if not (isinstance(eps_warmup, int | float) and 0 <= eps_warmup <= 1):
            raise ToughenError(f"eps_warmup must be from 0 to 1, not {eps_warmup}.")
        super().__init__(*args, **kwargs)
        if self.args.label_smoothing_factor or self.compute_loss_func:
            raise ToughenError(
                "The method decides the loss, so label_smoothing_factor and compute_loss_func "
                "would be ignored; leave them out."
            )
        self.method, self.eps_warmup, self._axes = method, eps_warmup, axes
        self._checked, self._task, self._numbers = False, task, self._renumbering()
        # The loss is a plain mean, which the Trainer must divide when it accumulates gradients.
        self.model_accepts_loss_kwargs = False

    def _prepare_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """In training and evaluation alike, labels get the numbers that the model has for them."""
        inputs = super()._prepare_inputs(inputs)  # type: ignore[misc]
        if self._numbers and "labels" in inputs and not inputs["labels"].is_floating_point():
            labels = inputs["labels"]
            numbers = labels.new_tensor(self._numbers)[labels.clamp_min(0)]
            inputs["labels"] = numbers.where(labels >= 0, labels)
        return inputs

    def _renumbering(self) -> list[int] | None:
        """The model's number for each class, if the data's ClassLabel has another order."""
        config = getattr(self.model, "config", None)
        listed = DeclaredHead.of({"id2label": getattr(config, "id2label", None)}).names
        names, own = getattr(self.model, "class_names", listed), _class_names(self.train_dataset)
        found = ClassNames(map(str, names or ())).named(own)
        if len(found) < len(own) or list(found.values()) == list(range(len(own))):
            return None
        held = self.eval_dataset
        for dataset in held.values() if isinstance(held, dict) else [held]:
            if dataset is not None and _class_names(dataset) != own:
                raise ToughenError(
                    "train_dataset and eval_dataset number their classes differently. Give both "
                    'the model\'s order, with align_labels_with_mapping(config.label2id, "label").'
                )
        warnings.warn(
            f"The data numbers its classes as {first_few(own)}. They are renumbered to the "
            "model's order.",
            stacklevel=3,
        )
        return list(found.values())

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Mapping[str, Tensor],
        return_outputs: bool = False,
        **kwargs: Any,
    ) -> Any:
        if return_outputs or not model.training:
            return super().compute_loss(model, inputs, return_outputs=return_outputs, **kwargs)  # type: ignore[misc]
        network, batch = self._presented(self.accelerator.unwrap_model(model), dict(inputs))
        if isinstance(model, nn.DataParallel):
            return self._loss_across(model, network, batch)
        if not isinstance(model, nn.parallel.DistributedDataParallel):
            return self._loss(network, batch)
        # Gradients are shared only after one call of the wrapper, so the whole step goes inside it.
        model.module = _Call(lambda: self._loss(network, batch), inner := model.module)
        try:
            return model(batch.x)
        finally:
            model.module = inner

    def _loss_across(self, parallel: nn.DataParallel, network: nn.Module, batch: Batch) -> Tensor:
        """Each of the method's passes is divided among the GPUs."""
        if any(isinstance(part, FDCR | IBP | MTLIBP) for part in self.method.modules()):
            warnings.warn(
                "This method reads the model's layers, which DataParallel hides, so it trains on "
                "one GPU. Launch a process for each GPU with torchrun.",
                stacklevel=1,
            )
            return self._loss(network, batch)
        config = getattr(parallel.module, "config", None)
        with ExitStack() as stack:
            # The replicas share one configuration, so none of them may set this for itself.
            if batch.lexicon is not None and getattr(config, "pad_token_id", 0) is None:
                stack.callback(setattr, config, "pad_token_id", None)
                setattr(config, "pad_token_id", self._encoder.pad)  # noqa: B010
            stack.callback(setattr, parallel, "module", parallel.module)
            stack.callback(vars(parallel).pop, "embed")
            parallel.module, vars(parallel)["embed"] = network, getattr(network, "embed", None)
            return self._loss(parallel, batch)

    def _loss(self, network: nn.Module, batch: Batch) -> Tensor:
        threat = self.method.threat
        done = (self.state.global_step + 1) / max(1, self.state.max_steps)
        if threat is not None and done < self.eps_warmup:
            self.method.threat = threat.scaled(done / self.eps_warmup)
        try:
            return self.method(network, batch).loss
        finally:
            self.method.threat = threat

    def _presented(self, network: nn.Module, inputs: dict[str, Any]) -> tuple[nn.Module, Batch]:
        """The model and its inputs as a method takes them."""
        names = [name for name in (*self.label_names, "labels", "target_values") if name in inputs]
        if not names:
            raise ToughenError("Each training sample needs a class number in the column label.")
        labels = inputs.pop(names[0])
        problem = getattr(getattr(network, "config", None), "problem_type", None)
        task = self._task or TASKS.get(problem or "")
        if "input_ids" in inputs:
            from .text.pretrained import Transformer
            from .text.trainer import token_batch

            network = Transformer(network, self._encoder)
            return network, as_batch(network, token_batch(inputs, labels, self._encoder), task)
        batch = as_batch(network, (inputs, labels), task)
        name = next(key for key in inputs if key not in batch.extras and "mask" not in key)
        batch = replace(batch, axes=self._axes or AXES.get((name, batch.x.ndim)))
        if not self._checked and self.method.threat is not None:
            self.method.threat.check(batch)
            if batch.extras:
                others = ", ".join(batch.extras)
                warnings.warn(f"{name} is attacked, and {others} left unchanged.", stacklevel=1)
        self._checked = True
        return network, batch

    @cached_property
    def _encoder(self) -> Any:
        from .text.trainer import encoder_of

        return encoder_of(self)


def _class_names(dataset: Any) -> list[str]:
    if not isinstance(features := getattr(dataset, "features", None), dict):
        return []
    columns: list[Any] = [features.get(key) for key in ("label", "labels")]
    return next((list(column.names) for column in columns if hasattr(column, "names")), [])


def _changes_architecture(method: Method) -> bool:
    inner = [module for module in method.modules() if isinstance(module, Method)][-1]
    return type(inner).design is not Method.design


class _Call(nn.Module):
    def __init__(self, loss: Callable[[], Tensor], network: nn.Module) -> None:
        super().__init__()
        self.loss, self.network = loss, network

    def forward(self, _: Tensor) -> Tensor:
        return self.loss()
