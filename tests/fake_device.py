"""A GPU for machines that have none: it computes on the CPU, and breaks where a GPU would."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C import _functorch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
PLACELESS = frozenset(["_parse_to", "device", "__len__", "dim", "size", "_set_grad_enabled"])
# Their first tensor decides the device, and the others may lie anywhere.
UNMIXED = ("copy_", "__set__", "__getitem__", "_has_compatible", "_foreach", "_fused", "new_")


class FakeDevice(TorchFunctionMode):
    """Remembers which storages are on `device`.

    Attributes:
        faults: Each broken rule. It is raised too, but the code under test may catch that.
        used: The names of the operations that ran on the device.
    """

    def __init__(self, name):
        super().__init__()
        self.device, self.storages = torch.device(name), set()
        self.faults, self.used, self.paused = [], set(), False

    def holds(self, tensor):
        return _storage_of(tensor) in self.storages

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if self.paused or name in PLACELESS:
            return func(*args, **kwargs)
        if name == "__get__":
            return self._attribute(func, args[0])
        if name == "grad":
            pairs = zip(func(*args, **kwargs), _tensors_in([args[1]]), strict=True)
            return tuple(self._put(found) if self.holds(x) else found for found, x in pairs)
        tensors = _tensors_in([*args, *kwargs.values()])
        if (target := self._target(name, args, kwargs)) is not None:
            return self._sent(func, target, args, kwargs)
        if not any(map(self.holds, tensors)):
            return func(*args, **kwargs)
        self._check(name, tensors)
        self.used.add(name)
        for tensor in _tensors_in([result := func(*args, **kwargs)]):
            self._put(tensor)
        return result

    def _attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if name not in ("device", "grad", "is_cpu", "is_cuda", "is_mps") or not self.holds(tensor):
            return value
        own = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        return self._put(value) if name == "grad" else own.get(name, value)

    def _target(self, name, args, kwargs):
        """The device that the call names, if it names one."""
        if name == "cpu":
            return CPU
        given = args[1] if name == "to" and args[1:] else kwargs.get("device")
        if isinstance(given, Tensor):
            return self.device if self.holds(given) else CPU
        return torch.device(given) if isinstance(given, str | torch.device) else None

    def _sent(self, func, target, args, kwargs):
        def on_cpu(value):
            return CPU if isinstance(value, torch.device) or value is named else value

        named = next((a for a in (*args[1:2], kwargs.get("device")) if isinstance(a, str)), CPU)
        made, there = (
            func(*map(on_cpu, args), **{k: on_cpu(v) for k, v in kwargs.items()}),
            target != CPU,
        )
        if there and target.index not in (None, self.device.index):
            self._fail(f"{target} was used in place of {self.device}")
        if isinstance(made, Tensor) and self.holds(made) != there:
            made = self._put(made.clone()) if there else made.clone()
        return made

    def _check(self, name, tensors):
        if name == "numpy":
            self._fail("NumPy was given a tensor on the device")
        if name == "__setitem__":
            tensors = [tensors[0], tensors[-1]] if self.holds(tensors[0]) else tensors
        is_lenient = name.startswith(UNMIXED) and (name != "__getitem__" or self.holds(tensors[0]))
        if not is_lenient and any(t.ndim and not self.holds(t) for t in tensors):
            self._fail(f"{name} mixed the CPU and the device")

    def _put(self, tensor):
        if tensor is not None:
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                self._fail("MPS was asked for float64")
            self.storages.add(_storage_of(tensor))
        return tensor

    def _fail(self, fault):
        self.faults.append(fault)
        raise RuntimeError(fault)

    def pausing(self, function):
        def paused(*args, **kwargs):
            with patch.object(self, "paused", True):
                return function(*args, **kwargs)

        return paused


def _tensors_in(values):
    nested = (_tensors_in(v) if isinstance(v, list | tuple) else [v] for v in values)
    return [value for part in nested for value in part if isinstance(value, Tensor)]


def _storage_of(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return StorageWeakRef(tensor.untyped_storage())


class CpuGenerator(torch.Generator):
    def __new__(cls, *_):
        return super().__new__(cls)

    def __init__(self, *_):
        pass


@contextmanager
def fake_device(name):
    """`name` is such as "cuda:1" or "mps:0". The block fails if a rule was broken in it."""
    import torch._dynamo  # It looks at the real devices as it is imported.

    fake, state = FakeDevice(name), torch.Generator().get_state()
    replies = {"get_rng_state": state, "set_rng_state": None}
    if fake.device.type == "cuda":
        replies |= {
            "device_count": fake.device.index + 1,
            "is_bf16_supported": False,
            "mem_get_info": (2**30, 2**30),
            "max_memory_reserved": 1,
            "get_device_name": "A fake GPU",
            "get_device_properties": SimpleNamespace(total_memory=2**30),
        }
    program = torch.export.ExportedProgram
    patches = [
        *((getattr(torch, fake.device.type), key, _giving(v)) for key, v in replies.items()),
        (torch, "Generator", CpuGenerator),
        (torch.accelerator, "current_stream", _giving(SimpleNamespace(is_capturing=bool))),
        (torch.amp, "is_autocast_available", lambda kind: kind == "cpu"),
        (torch.nn.RNNBase, "flatten_parameters", _giving(None)),
        (torch.export, "export", fake.pausing(torch.export.export)),
        (program, "run_decompositions", fake.pausing(program.run_decompositions)),
    ]
    with ExitStack() as stack:
        for owner, key, value in patches:
            stack.enter_context(patch.object(owner, key, value))
        yield stack.enter_context(fake)
    assert fake.faults == []


def _giving(value):
    return lambda *_, **__: value
