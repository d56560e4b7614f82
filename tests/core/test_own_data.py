"""Data as users bring it gives what the plain pair of tensors gives, at every entry point."""

import copy
import warnings

import datasets
import numpy as np
import pandas
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from helpers import Linear, labelled_by, same_weights
from toughen.core import PGD, TRADES, Batch, LInf, ToughenError, evaluate, fit, logits
from toughen.core.data.inputs import count, is_labelled, positions, stream
from toughen.core.data.sources import Source
from toughen.core.models.adoption import adopted

SHAPE, THREAT, NAMES = (6,), LInf(0.2), ["cat", "ant", "bee"]
X, Y = labelled_by(Linear(SHAPE, 3), SHAPE, 24)
B = torch.linspace(-1, 1, 72).view(24, 3)


def named():
    model = Linear(SHAPE, 3)
    model.class_names = NAMES
    return model


def verdicts(model, data, **keys):
    return evaluate(model, data, THREAT, suite=PGD(2), **keys).breaking_eps


def perturbed(model, data, **keys):
    return PGD(2)(model, data, THREAT, seed=0, **keys)


def trained(model, data, **keys):
    keys = {"method": TRADES(steps=1), "epochs": 1, "validation": 0, "tuning": "off"} | keys
    return next(fit(model, data, threat=THREAT, **keys).parameters()).detach()


ENTRIES = [verdicts, perturbed, trained]


class Once(IterableDataset):
    def __init__(self, rows):
        self.rows = iter(rows)

    def __iter__(self):
        return self.rows


def table():
    return datasets.Dataset.from_dict({"signal": X.tolist(), "label": Y.tolist()})


FORMS = {
    "dict": lambda: {"pixel_values": X, "labels": Y},
    "dicts": lambda: [{"image": x, "y": int(y)} for x, y in zip(X, Y, strict=True)],
    "dict and labels": lambda: ({"x": X}, Y),
    "datasets": table,
    "datasets in torch": lambda: table().with_format("torch"),
    "datasets in a loader": lambda: DataLoader(table(), 24),
    "frame": lambda: (pandas.DataFrame(X.numpy()), pandas.Series(Y.numpy(), index=range(5, 29))),
    "one frame": lambda: pandas.DataFrame(X.numpy()).assign(label=[NAMES[y] for y in Y]),
    "lists": lambda: (X.tolist(), Y.tolist()),
    "list of lists": lambda: [X.tolist(), Y.tolist()],
    "list of tensors": lambda: (list(X), list(Y)),
    "pairs": lambda: list(zip(X.tolist(), Y.tolist(), strict=True)),
    "pairs in a loader": lambda: DataLoader(list(zip(X.tolist(), Y.tolist(), strict=True)), 24),
    "float64": lambda: (X.double().numpy(), Y.double().numpy()),
    "reversed view": lambda: (X.flip(0).numpy()[::-1], Y.numpy()),
    "names": lambda: (X, np.array(NAMES)[Y]),
    "categories": lambda: (X, pandas.Series([NAMES[y].upper() for y in Y], dtype="category")),
    "names in a loader": lambda: DataLoader([(x, NAMES[y]) for x, y in zip(X, Y, strict=True)], 24),
    "one-hot": lambda: (X, nn.functional.one_hot(Y)),
    "stream": lambda: Once(zip(X, Y, strict=True)),
}


@pytest.mark.filterwarnings("ignore:A stream")
@pytest.mark.parametrize("entry", ENTRIES)
def test_every_form_gives_the_result_of_the_plain_pair(entry):
    keys = {"method": "standard", "optimizer": "sgd"} if entry is trained else {}
    expected = entry(named(), (X, Y), **keys)
    for name, form in FORMS.items():
        found = entry(named(), form(), **keys).to(expected.dtype)
        torch.testing.assert_close(found, expected, msg=name)


class Two(Linear):
    def forward(self, a, b):
        return super().forward(a) + b


class CodesFirst(Linear):
    def forward(self, codes, x):
        return super().forward(x) + B[codes]


class OneTuple(Linear):
    def forward(self, inputs):
        a, b = inputs
        return super().forward(a) + b


class OneDict(Linear):
    def forward(self, batch):
        return super().forward(batch["image"]) + batch["b"]


SEVERAL = [
    (Two, ((X, B), Y), "a is attacked, and b"),
    (Two, ([X, B], Y), "a is attacked, and b"),
    (Two, {"inputs": {"a": X, "b": B}, "y": Y}, "a is attacked, and b"),
    (Two, (X, B, Y), "a is attacked, and b"),
    (Two, DataLoader(TensorDataset(X, B, Y), 24), "a is attacked, and b"),
    (Two, DataLoader([((x, b), y) for x, b, y in zip(X, B, Y, strict=True)], 24), "a is attacked"),
    (Two, {"b": B.double().numpy(), "signal": X, "label": Y}, "signal is attacked, and b"),
    (CodesFirst, (torch.arange(24), X, nn.functional.one_hot(Y)), "x is attacked, and codes"),
    (OneTuple, ((X, B), Y), "input_0 is attacked, and input_1"),
    (OneDict, {"b": B, "image": X, "label": Y}, "image is attacked, and b"),
]


@pytest.mark.parametrize("entry", ENTRIES)
def test_one_of_several_inputs_is_attacked_and_the_user_hears_which(entry):
    keys = {"method": "standard", "optimizer": "sgd"} if entry is trained else {}
    expected = entry(Two(SHAPE, 3), Batch(X, Y, extras={"b": B}), **keys)
    assert entry is perturbed or not expected.equal(entry(Linear(SHAPE, 3), (X, Y), **keys))
    for kind, data, told in SEVERAL:
        with pytest.warns(UserWarning, match=told):
            torch.testing.assert_close(entry(kind(SHAPE, 3), data, **keys), expected)


def test_a_batch_chooses_another_input_to_attack():
    assert perturbed(Two(SHAPE, 3), Batch(B, Y, extras={"a": X})).shape == B.shape


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (
            {"left": X, "right": X, "label": Y},
            "left, right could be the input.*one to x",
        ),
        ({"x": X, "label": Y, "target": Y}, "label, target could be the labels"),
        ({"x": X, "diagnosis": Y}, "takes no diagnosis. Rename the key"),
        ((X, ["cat", "aunt"] * 12), "Did you mean ant"),
        ((X, Y + 1), "only classes 0 to 2"),
        ((pandas.DataFrame({"a": [1.0], "town": ["Ely"]}), [0]), "columns town aren't numeric"),
        ([(X[0], 0), (X[1, :3], 1)], "pad unequal lengths"),
        ({"train": table(), "test": table()}, "splits train, test"),
        (iter([(X, Y)]), "Can't read samples from a list_iterator"),
        ("data.csv", "Can't read samples from a str"),
    ],
)
def test_data_that_is_unclear_gets_the_remedy(entry, data, cause):
    with pytest.raises(ToughenError, match=cause):
        entry(named(), data)


def test_numbers_are_names_only_where_the_model_says_so():
    def read(names, labels, by_name):
        model = nn.Identity()
        model.class_names, model.labels_are_names = names, by_name
        data = DataLoader(TensorDataset(X[: len(labels)], torch.tensor(labels)), 2)
        return [y for batch in stream(adopted(model, data, None)[1], 2) for y in batch.y.tolist()]

    assert read(["-1", "1"], [1, -1], True) == read(["1.0", "2.0"], [2, 1], True) == [1, 0]
    assert read(["1", "2"], [1, 0, 1, 1], True) == [1, 0, 1, 1]
    assert read(["1", "0"], [1, 0], None) == [1, 0]
    with pytest.raises(ToughenError, match="classes are 1, 2"):
        read(["1", "2"], [1, 1, 0, 1], True)


UNLABELLED = [
    lambda: X,
    X.numpy,
    X.tolist,
    lambda: list(X),
    lambda: {"x": X},
    lambda: pandas.DataFrame(X.numpy()),
    lambda: TensorDataset(X),
    lambda: DataLoader(X, 5),
    lambda: DataLoader(TensorDataset(X), 5),
    lambda: Once(X),
    lambda: DataLoader(Once(X), 5),
]


@pytest.mark.parametrize("form", UNLABELLED)
def test_inputs_alone_have_zeros_for_labels_and_cannot_train(form):
    data, state = Source(form()), torch.get_rng_state()
    assert not is_labelled(data) and not is_labelled(data) and state.equal(torch.get_rng_state())
    assert count(data) is None or positions(data).tolist() == list(range(24))
    whole = Batch.join(list(stream(data, 7)))
    assert whole.x.float().equal(X) and not whole.y.any()
    torch.testing.assert_close(perturbed(named(), form()).float(), perturbed(named(), (X, Y)))
    with pytest.raises(ToughenError, match="no labels"):
        trained(named(), form())


def test_labelled_data_is_told_from_the_rest():
    assert all(is_labelled(form()) for form in FORMS.values())


SOFT = 0.7 * nn.functional.one_hot(Y) + 0.3 * nn.functional.one_hot((Y + 1) % 3)


def test_soft_labels_are_the_targets_of_training_and_their_argmax_those_of_evaluation():
    model, theirs = Linear(SHAPE, 3), Linear(SHAPE, 3)
    assert verdicts(model, (X, SOFT)).equal(verdicts(model, (X, Y)))
    trained(model, (X, SOFT), method="standard", optimizer=torch.optim.SGD(model.parameters(), 1))
    nn.functional.cross_entropy(theirs(X), SOFT).backward()
    torch.testing.assert_close(model.weight, theirs.weight - theirs.weight.grad)


@pytest.mark.parametrize(
    "method", ["auto", "trades", "vat", "freelb", "fgsm-pgk", "vfat-ws", "mart"]
)
def test_a_method_trains_on_soft_labels_or_says_that_it_does_not(method):
    soft, hard = Linear(SHAPE, 3), Linear(SHAPE, 3)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        trained(soft, (X, SOFT), method=method, axes="T")
    trained(hard, (X, Y), method=method, axes="T")
    told = any("soft labels" in str(warning.message) for warning in heard)
    assert told == same_weights(soft, hard) == (method == "mart")


def test_a_method_in_ones_own_loop_reads_a_dict():
    model, method = Two(SHAPE, 3), TRADES(LInf(0), beta=0)
    loss = method(model, {"a": X, "b": B, "labels": SOFT}).loss
    torch.testing.assert_close(loss, nn.functional.cross_entropy(model(X, B), SOFT))


class Attending(Linear):
    def forward(self, input_values, attention_mask=None, **kwargs):
        return super().forward(input_values * attention_mask)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_mask_is_the_attention_mask(entry):
    mask = torch.arange(6) < 3 + torch.arange(24)[:, None] % 4
    expected = entry(Attending(SHAPE, 3), (X, Y), mask=mask)
    data = {"input_values": X, "attention_mask": mask.long(), "labels": Y}
    assert entry(Attending(SHAPE, 3), data).equal(expected)
    assert logits(Attending(SHAPE, 3), Batch(X, Y, mask)).equal(Linear(SHAPE, 3)(X * mask))
    assert entry is not perturbed or not expected[~mask].any()


class Casting(nn.Sequential):
    def forward(self, x):
        return super().forward(x.half())


class FixedSize(Linear):
    def forward(self, x):
        return super().forward(x.view(5, 6))


class Leaky(Linear):
    level = torch.zeros(())

    def forward(self, x):
        self.level = super().forward(x) + 0.5 * self.level.mean()
        return self.level


class Wrapped(Linear):
    def forward(self, x):
        return {"logits": super().forward(x.mul_(1))}


MODELS = {
    "plain": named,
    "double": lambda: named().double(),
    "float16": lambda: named().half(),
    "bfloat16": lambda: named().bfloat16(),
    "casting": lambda: Casting(nn.Linear(6, 3)).half(),
    "in place": lambda: Wrapped(SHAPE, 3),
    "two inputs": lambda: Two(SHAPE, 3),
    "two classes": lambda: nn.Linear(6, 1),
    "too narrow": lambda: nn.Linear(5, 3),
    "fixed size": lambda: FixedSize(SHAPE, 3),
    "stateful": lambda: Leaky(SHAPE, 3),
    "no logits": lambda: nn.Sequential(nn.Linear(6, 4), nn.Unflatten(1, (2, 2))),
}
INPUTS = [X, X.double().numpy(), X.half(), X.tolist(), X.long(), X / 0, X[:20], (X, B), X[:0]]
LABELS = [Y, Y % 2, Y.float()[:, None], Y - 1, Y.tolist(), SOFT, SOFT * 2, np.array(NAMES)[Y]]


def as_rows(x, y):
    return list(zip(zip(*x, strict=True) if isinstance(x, tuple) else x, y, strict=False))


CONTAINERS = [
    lambda x, y: (x, y),
    lambda x, y: {"x": x, "label": y},
    as_rows,
    lambda x, y: DataLoader(as_rows(x, y), 12),
    lambda x, y: Once(as_rows(x, y)),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=2 * settings().max_examples, phases=[Phase.generate])
@given(*map(st.sampled_from, (list(MODELS), INPUTS, LABELS, CONTAINERS)))
def test_the_entry_points_agree_on_what_they_accept(name, x, y, container):
    accepted = []
    for entry in ENTRIES:
        try:
            accepted.append(not entry(MODELS[name](), container(x, y)).isnan().any())
        except ToughenError:
            accepted.append(None)
    assert accepted in ([True] * 3, [None] * 3)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fixed size", "batches of any size"),
        ("stateful", "keeps state"),
        ("two inputs", r"as \(\(a, b\), y\)"),
    ],
)
def test_a_model_that_cannot_run_gives_the_cause(entry, name, cause):
    with pytest.raises(ToughenError, match=cause):
        entry(MODELS[name](), (X, Y))


@pytest.mark.parametrize("entry", ENTRIES)
def test_channels_last_gets_the_remedy(entry):
    with pytest.raises(ToughenError, match=r"movedim\(-1, 1\)"):
        entry(nn.Conv2d(3, 2, 4), (torch.rand(4, 4, 4, 3), Y[:4] % 2))


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_model_that_casts_to_half_precision_gives_what_float32_does(entry):
    half = Casting(nn.Linear(6, 3)).half()
    expected = entry(nn.Sequential(*copy.deepcopy(half).float()), (X, Y))
    torch.testing.assert_close(entry(half, (X, Y)).to(expected), expected, atol=5e-3, rtol=0)
    assert half(X).dtype == torch.float16


@pytest.mark.parametrize("entry", [perturbed, trained])
def test_a_model_that_cuts_its_gradient_gives_the_cause(entry):
    model = Linear(SHAPE, 3)
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    with pytest.raises(ToughenError, match="No gradient reaches"):
        entry(model, (X, Y))
