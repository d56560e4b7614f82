"""The same outputs with a better gradient: restored where it was cut, and relaxed through steps."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from . import operations as ops
from .operations import Switch
from .wrappers import Wrapper

# The width of a relaxed choice, as a share of the mean gap between its scores.
SOFTNESS = 0.25
MOST_OPTIONS = 128
_NO_RULE = (RuntimeError, TypeError, LookupError, ValueError, AttributeError)


class RestoredGradient(Wrapper):
    """The exact gradient of a model that cuts it, with `no_grad`, `detach` or `.data`."""

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        if not x.requires_grad:
            return run(x)
        with _Restoring():
            return run(x)


class BPDA(Wrapper):
    """A gradient through steps that have none (Athalye et al., 2018).

    Rounding, casts and gates count as the identity, a comparison as a sigmoid, and an argmax as a
    softmax. Preprocessing that hands a submodule a tensor of the input's size with no gradient,
    even from outside torch, counts as the identity too.

    Attributes:
        switches: The choices that the last pass made with the operations named in `watched`.
    """

    def __init__(self, inner: nn.Module, watched: Collection[str] = ()) -> None:
        super().__init__(inner)
        self.watched, self.switches = watched, list[Switch]()

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        if not x.requires_grad:
            return run(x)
        with self._reattached(x), _Relaxing(self.watched) as relaxing:
            self.switches = relaxing.switches
            return run(x)

    @contextmanager
    def _reattached(self, x: Tensor) -> Iterator[None]:
        zero = x - x.detach()

        def reattach(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
            first = args[0] if args else None
            if not isinstance(first, Tensor) or first.requires_grad:
                return None
            if not first.is_floating_point() or first.numel() != x.numel():
                return None
            return (first + zero.reshape(first.shape), *args[1:])

        with ExitStack() as hooks:
            for module in self.inner.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_pre_hook(reattach))
            yield


class _Restoring(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = ops.name_of(func), kwargs or {}
        if not self.concerns(ops.tensors_in((args, kwargs))):
            return func(*args, **kwargs)
        if name in ("numpy", "array"):
            return func(args[0].detach(), *args[1:], **kwargs)
        getter = getattr(func, "__name__", "") == "__get__"
        with torch.inference_mode(False), torch.enable_grad():
            if name in ops.DETACHING and isinstance(args[0], Tensor) and (name == "data") == getter:
                return args[0].clone() if name == "tensor" else args[0].view_as(args[0])
            return self.run(name, func, args, kwargs)

    def concerns(self, operands: list[Tensor]) -> bool:
        return any(tensor.requires_grad for tensor in operands)

    def run(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


class _Relaxing(_Restoring):
    """Each discrete tensor has a shadow that is zero, but has the gradient that it lacks.

    Attributes:
        values: Shadows that add to a tensor's values.
        options: Shadows of indices: for each possible index, one that adds to its probability.
    """

    def __init__(self, watched: Collection[str]) -> None:
        super().__init__()
        self.watched, self.switches = watched, list[Switch]()
        self.values, self.options = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def concerns(self, operands: list[Tensor]) -> bool:
        return any(t.requires_grad or t in self.values or t in self.options for t in operands)

    def run(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        first = args[0] if args and isinstance(args[0], Tensor) else None
        in_place = ops.is_in_place(func) or kwargs.get("inplace")
        stepping = ops.float_step(name, kwargs) and name not in ops.WRAPS
        if first is not None and first.requires_grad and stepping:
            with torch.no_grad():
                stepped = func(first.clone(), *args[1:], **kwargs)
            relaxed = stepped + _shadow(first)
            return first.copy_(relaxed) if in_place else relaxed
        if name in ("where", "masked_fill", "setitem"):
            return self._selected(name, func, args, kwargs)
        result = func(*args, **kwargs)
        if not in_place:
            with suppress(*_NO_RULE):
                return self._relaxed(name, func, args, kwargs, result)
        return result

    def _relaxed(self, name: str, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        outputs, operands = ops.tensors_in(result), ops.tensors_in((args, kwargs))
        if not outputs or name in ops.VALUE_FREE:
            return result
        hard = outputs[-1]
        if indices := [tensor for tensor in operands if tensor in self.options]:
            return self._shadowed(result, self._by_option(func, args, kwargs, indices[0], hard))
        if any(tensor in self.values for tensor in operands):
            return self._shadowed(result, self._as_floats(name, func, args, kwargs, hard))
        if hard.is_floating_point() or hard.is_complex():
            return result
        if switch := ops.switch_of(name, args, kwargs):
            self._note(name, switch, hard)
        elif name in ("to", "type", "long", "int", "short", "byte", "char"):
            self.values[hard] = _shadow(args[0])
        return result

    def _note(self, name: str, switch: Switch, hard: Tensor) -> None:
        if name in self.watched:
            self.switches.append(switch)
        scores = switch.scores.clamp(-1e30, 1e30)
        gaps = scores.detach().topk(2).values.diff().abs()
        shadow = _shadow((scores / (SOFTNESS * gaps.median()).clamp_min(1e-12)).softmax(-1))
        if hard.dtype == torch.bool:
            self.values[hard] = shadow[..., 1]
        elif shadow[..., 0].numel() == hard.numel() and shadow.shape[-1] <= MOST_OPTIONS:
            self.options[hard] = [part.reshape(hard.shape) for part in shadow.unbind(-1)]

    def _shadowed(self, result: Any, shadow: Tensor | None) -> Any:
        if shadow is None or not isinstance(result, Tensor) or shadow.shape != result.shape:
            return result
        if result.is_floating_point():
            return result + shadow.to(result.dtype)
        self.values[result] = shadow
        return result

    def _as_floats(self, name: str, func: Any, args: Any, kwargs: Any, hard: Tensor) -> Any:
        """The shadow of an operation's result, from running it again on floats."""
        soft = [a + self.values[a] if torch.is_tensor(a) and a in self.values else a for a in args]
        if name in ("invert", "logical_not"):
            return -self.values[args[0]]
        if name in ("and", "logical_and", "or", "logical_or"):
            return _shadow(soft[0] * soft[1] if "and" in name else (soft[0] + 0.0) + soft[1])
        if name in ("to", "type", "long", "int") and not hard.is_floating_point():
            return self.values[args[0]]
        constant = [
            s.detach() if s is a and torch.is_tensor(a) else s
            for s, a in zip(soft, args, strict=True)
        ]
        again = func(*constant, **kwargs)
        return _shadow(again) if torch.is_tensor(again) and again.is_floating_point() else None

    def _by_option(self, func: Any, args: Any, kwargs: Any, index: Tensor, hard: Tensor) -> Any:
        """Σₖ shadowₖ · (the result if every index were k). Reshaped indices keep their shadows."""

        def given(stand_in: Tensor) -> Tensor:
            def swap(value: Any) -> Any:
                if isinstance(value, tuple):
                    return tuple(map(swap, value))
                return stand_in if value is index else value

            return func(*swap(tuple(args)), **{key: swap(v) for key, v in kwargs.items()})

        shadows = self.options[index]
        if ops.name_of(func) in (
            "unsqueeze",
            "squeeze",
            "view",
            "reshape",
            "expand",
            "flatten",
        ) or (ops.name_of(func) == "getitem" and args[0] is index):
            self.options[hard] = [given(shadow.contiguous()) for shadow in shadows]
            return None
        shape = (*index.shape, *[1] * (hard.ndim - index.ndim))
        with torch.no_grad():
            results = [given(torch.full_like(index, k)) for k in range(len(shadows))]
        return sum(s.reshape(shape) * r for s, r in zip(shadows, results, strict=True))

    def _selected(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """`where` and its likes gain shadow · (the value if true − the value if false)."""
        operands, shadow = [*args, *kwargs.values()], None
        masks = [at for at, a in enumerate(operands) if torch.is_tensor(a) and a in self.values]
        if len(operands) == 3 and masks and operands[masks[0]].dtype == torch.bool:
            mask = operands.pop(masks[0])
            if_true, if_false = operands if name == "where" else operands[::-1]
            with suppress(*_NO_RULE):
                gap = torch.as_tensor(if_true - if_false).detach().nan_to_num(0, 0, 0)
                shadow = (
                    self.values[mask] * gap
                    if name != "setitem" or gap.shape == mask.shape
                    else None
                )
        result = func(*args, **kwargs)
        if not ops.is_in_place(func):
            return self._shadowed(result, shadow)
        if shadow is not None and args[0].is_floating_point():
            args[0].add_(shadow)
        return result


def _shadow(tensor: Tensor) -> Tensor:
    return tensor - tensor.detach()
