"""Robust training inside a transformers Trainer."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from toughen.core import Batch, Method, ToughenError

from .encoder import Encoder
from .pretrained import NO_LIMIT, Transformer


class RobustTrainerMixin:
    """Put it before `Trainer` among the bases, and pass `method=` beside the usual arguments.

    Training minimises the method's loss. The Trainer's own evaluation stays as it is.

    Args:
        method: With its threat, as in PGDAT(LInf(0.05)).
        eps_warmup: The share of training over which the budget rises linearly from 0.
    """

    accelerator: Any
    args: Any
    compute_loss_func: Any
    data_collator: Any
    processing_class: Any
    state: Any

    def __init__(self, *args: Any, method: Method, eps_warmup: float = 0.0, **kwargs: Any) -> None:
        if not isinstance(method, Method) or method.state_dict() or _changes_architecture(method):
            raise ToughenError(
                "A Trainer neither trains nor saves a method's own state or layers, so method= "
                "must be one that has none, such as PGDAT(LInf(0.05)). For any other, use fit."
            )
        if not 0 <= eps_warmup <= 1:
            raise ToughenError(f"eps_warmup must be from 0 to 1, not {eps_warmup}.")
        super().__init__(*args, **kwargs)
        if self.args.label_smoothing_factor or self.compute_loss_func:
            raise ToughenError(
                "The method decides the loss, so label_smoothing_factor and compute_loss_func "
                "would be ignored; leave them out."
            )
        self.method, self.eps_warmup = method, eps_warmup
        # The loss is a plain mean, which the Trainer must divide when it accumulates gradients.
        self.model_accepts_loss_kwargs = False

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Mapping[str, Tensor],
        return_outputs: bool = False,
        **kwargs: Any,
    ) -> Any:
        if return_outputs or not model.training:
            return super().compute_loss(model, inputs, return_outputs=return_outputs, **kwargs)  # type: ignore[misc]
        network, batch = self.accelerator.unwrap_model(model), self._batch(inputs)
        if not isinstance(model, nn.parallel.DistributedDataParallel):
            return self._loss(network, batch)
        # Gradients are shared only after one call of the wrapper, so the whole step goes inside it.
        model.module = _Call(lambda: self._loss(network, batch), inner := model.module)
        try:
            return model(batch.x)
        finally:
            model.module = inner

    def _loss(self, network: nn.Module, batch: Batch) -> Tensor:
        threat = self.method.threat
        done = (self.state.global_step + 1) / max(1, self.state.max_steps)
        if threat is not None and done < self.eps_warmup:
            self.method.threat = threat.at(threat.level * done / self.eps_warmup)
        try:
            return self.method(Transformer(network, self._encoder), batch).loss
        finally:
            self.method.threat = threat

    @cached_property
    def _encoder(self) -> Encoder:
        tokenizer = self.processing_class or getattr(self.data_collator, "tokenizer", None)
        if tokenizer is None:
            raise ToughenError("Pass processing_class=tokenizer, so that special tokens are known.")
        return Encoder.of(tokenizer, NO_LIMIT)

    def _batch(self, inputs: Mapping[str, Tensor]) -> Batch:
        """The inputs with their padding last, whichever side the collator put it on."""
        if "labels" not in inputs or inputs["labels"].is_floating_point():
            raise ToughenError("Each training sample needs a class number in the column label.")
        mask = inputs.get("attention_mask", inputs["input_ids"] != self._encoder.pad).bool()
        order = (~mask).int().argsort(dim=1, stable=True)
        ids, mask = inputs["input_ids"].gather(1, order), mask.gather(1, order)
        extras = {}
        for key in sorted(inputs.keys() - {"input_ids", "attention_mask", "labels"}):
            if isinstance(value := inputs[key], Tensor) and value.shape == order.shape:
                extras[key] = value.gather(1, order)
            else:
                warnings.warn(
                    f"{key} doesn't have a value for each token, so robust training doesn't pass "
                    "it to the model.",
                    stacklevel=2,
                )
        fixed = torch.isin(ids, ids.new_tensor(self._encoder.special)) & mask
        return Batch(ids, inputs["labels"], mask, axes="T", extras=extras, fixed=fixed)


def _changes_architecture(method: Method) -> bool:
    inner = [module for module in method.modules() if isinstance(module, Method)][-1]
    return type(inner).design is not Method.design


class _Call(nn.Module):
    def __init__(self, loss: Callable[[], Tensor], network: nn.Module) -> None:
        super().__init__()
        self.loss, self.network = loss, network

    def forward(self, _: Tensor) -> Tensor:
        return self.loss()
