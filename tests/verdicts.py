"""Each sample's verdict under each suite, on a few models whose weights are fixed.

    python tests/verdicts.py [MODEL-SUITE ...]

records the cases that fixtures/verdicts.json lacks, and those that are named anew. A suite may
grow stronger, but this refuses to record that a broken sample holds, or that a proof is lost.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from toughen.core import L2, BlackBox, LInf, MultiLabel, Regression, Synonyms, evaluate

FILE = Path(__file__).parent / "fixtures" / "verdicts.json"
WRONG, BROKEN, HELD, PROVED, CLOSE = "wbhp?"
# A verdict is a near tie unless these give it too: a factor on ε, a seed, and noise on the weights.
VARIANTS = [(0.94, 1, 0.002), (1.06, 2, -0.002)]
SAMPLES = 16


class Case(NamedTuple):
    model: object
    data: tuple
    threat: object
    options: dict


def normal(seed, *shape):
    """NumPy keeps the stream of RandomState the same in every version and on every processor."""
    return torch.tensor(np.random.RandomState(seed).standard_normal(shape).round(3)).float()


def fixed(model, noise):
    for seed, weight in enumerate(model.parameters()):
        size = (2 / weight[0].numel()) ** 0.5 if weight.ndim > 1 else 0.1
        weight.data = size * (normal(seed, *weight.shape) + noise * normal(99, *weight.shape))
    return model.eval()


@torch.no_grad()
def classified(network, x, noise):
    """The model, and its own answers as labels, but for the first sample's, which is wrong."""
    scores = fixed(network, 0)(x)
    y = scores.argmax(1)
    y[0] = scores[0].argmin()
    return fixed(network, noise), (x, y)


def mlp(inputs, *widths):
    layers = [nn.Flatten()]
    for size, width in zip((inputs, *widths), widths, strict=False):
        layers += [nn.Linear(size, width), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def series():
    return normal(50, SAMPLES, 1, 24)


def linear(scale, noise):
    return Case(*classified(mlp(24, 3), series(), noise), L2(0.6 * scale), {"axes": "CT"})


def small_mlp(scale, noise):
    return Case(*classified(mlp(24, 16, 16, 3), series(), noise), LInf(0.1 * scale), {"axes": "CT"})


def convolutional(scale, noise):
    network = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), *mlp(36, 3))
    x = (0.5 + 0.3 * normal(51, SAMPLES, 3, 8, 8)).clamp(0, 1)
    return Case(*classified(network, x, noise), LInf(0.02 * scale, (0, 1)), {"axes": "CHW"})


class Ripples(nn.Module):
    def forward(self, x):
        return (6 * x).sin()


def rippled(scale, noise):
    """Its margin is far from concave, so the default suite ends with a search without gradients."""
    network = nn.Sequential(*mlp(24, 16), Ripples(), nn.Linear(16, 2))
    fixed(network, noise)[-1].bias.data[0] += 5.9
    return Case(network, (series(), torch.zeros(SAMPLES).long()), LInf(0.16 * scale), {})


@torch.no_grad()
def regressor(scale, noise):
    y = fixed(mlp(24, 16, 1), 0)(series())[:, 0] + 0.3 * normal(52, SAMPLES)
    options = {"axes": "CT", "task": Regression(tolerance=0.6)}
    return Case(fixed(mlp(24, 16, 1), noise), (series(), y), LInf(0.08 * scale), options)


@torch.no_grad()
def multi_label(scale, noise):
    y = (fixed(mlp(24, 16, 3), 0)(series()) > 0).float()
    options = {"axes": "CT", "task": MultiLabel()}
    return Case(fixed(mlp(24, 16, 3), noise), (series(), y), LInf(0.04 * scale), options)


def black_box(scale, noise, gives="scores"):
    model, (x, y), threat, options = small_mlp(scale, noise)
    return Case(BlackBox(model, gives=gives), (x[:8], y[:8]), threat, options)


def labels_only(scale, noise):
    return black_box(scale, noise, "labels")


# Each word may become any other of its row.
WORDS = [
    ["good", "great", "fine", "nice", "lovely"],
    ["bad", "awful", "poor", "weak", "dull"],
    ["film", "movie", "picture", "feature", "show"],
    ["story", "plot", "tale", "script", "yarn"],
    ["very", "quite", "really", "rather", "truly"],
    ["long", "lengthy", "slow", "endless", "extended"],
]
PLAIN_WORDS = ["the", "was", "and", "this", "is", "a"]
SUBSTITUTES = {word: [other for other in row if other != word] for row in WORDS for word in row}


class Reader(nn.Module):
    """The mean of the words' embeddings, through a hidden layer."""

    def __init__(self, words):
        super().__init__()
        self.table, self.head = nn.Embedding(words, 8), mlp(8, 8, 2)

    def embed(self, ids):
        return self.table(ids)

    def forward(self, x, mask):
        return self.head((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def text(scale, noise):
    from transformers import DistilBertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *PLAIN_WORDS, *SUBSTITUTES]
    tokenizer = DistilBertTokenizer(vocab={word: n for n, word in enumerate(words)})
    draw, form = np.random.RandomState(0), "the {2} was {4} {0} and this {3} is {5} and {1}"
    texts = [form.format(*(draw.choice(row) for row in WORDS)) for _ in range(SAMPLES)]
    ids = torch.tensor(tokenizer(texts)["input_ids"])
    model = fixed(Reader(len(words)), 0)
    y = model(model.embed(ids), ids > 0).argmax(1)
    threat = Synonyms(3, source=SUBSTITUTES)
    return Case(fixed(model, noise), (texts, y), threat, {"tokenizer": tokenizer})


def text_box(scale, noise):
    model, (texts, y), threat, options = text(scale, noise)

    @torch.no_grad()
    def scores(texts):
        ids = options["tokenizer"](texts, padding=True, return_tensors="pt")["input_ids"]
        return model(model.embed(ids), ids > 0)

    return Case(scores, (texts[4:8], y[4:8]), threat, {})


UNSMOOTHED = ("fast", "autoattack", "pgd", "unseen", "corruptions", "verify")
EVERY_SUITE = (*UNSMOOTHED, "certify")
MODELS = {
    "linear": (linear, EVERY_SUITE),
    "mlp": (small_mlp, EVERY_SUITE),
    "conv": (convolutional, UNSMOOTHED),
    "rippled": (rippled, ("fast",)),
    "regressor": (regressor, UNSMOOTHED),
    "multilabel": (multi_label, UNSMOOTHED),
    "text": (text, ("fast", "autoattack", "pgd", "corruptions")),
    "textbox": (text_box, ("fast",)),
    "box": (black_box, ("fast", "autoattack", "corruptions", "certify")),
    "labelbox": (labels_only, ("fast",)),
}
CASES = [f"{model}-{suite}" for model, (_, suites) in MODELS.items() for suite in suites]


def evaluated(name, scale=1, seed=0, noise=0):
    model, suite = name.split("-")
    case = MODELS[model][0](scale, noise)
    return evaluate(case.model, case.data, case.threat, suite=suite, seed=seed, **case.options)


def letters(result):
    """A letter for each sample."""
    found = np.where(result.survived, HELD, BROKEN)
    if result.proved is not None:
        found[result.proved.numpy()] = PROVED
    if result.kind == "proof":
        found[result.survived.numpy()] = PROVED
        found[~result.survived.numpy()] = HELD
    else:
        found[~result.correct.numpy()] = WRONG
    return "".join(found)


def verdicts(result):
    """By the title of each part. A suite without parts has the title "all"."""
    return {title: letters(part) for title, part in (result.parts or {"all": result}).items()}


def settled(name):
    """The verdicts, with CLOSE for those that another processor's rounding might turn."""
    runs = [verdicts(evaluated(name))]
    for scale, seed, noise in VARIANTS:
        # A corruption's draws are part of its definition. `fast` finds the ties of `autoattack`.
        own = 0 if name.endswith("corruptions") else seed
        runs.append(verdicts(evaluated(name.replace("autoattack", "fast"), scale, own, noise)))
    columns = {title: zip(*(run[title] for run in runs), strict=True) for title in runs[0]}
    return {
        title: "".join(own[0] if len(set(own)) == 1 else CLOSE for own in columns[title])
        for title in columns
    }


def weakened(then, now):
    """The parts in which a sample is no longer broken, or no longer proved."""
    return [
        title
        for title in then
        if any(
            old in (WRONG, BROKEN, PROVED) and old != new
            for old, new in zip(then[title], now[title], strict=True)
        )
    ]


def recorded():
    return json.loads(FILE.read_text("utf-8")) if FILE.exists() else {}


if __name__ == "__main__":
    torch.set_num_threads(1)
    entries = recorded()
    for name in sorted({*sys.argv[1:], *CASES - entries.keys()}):
        now = settled(name)
        if lost := weakened(entries.get(name, {}), now):
            sys.exit(f"{name} has grown weaker in {', '.join(lost)}: {entries[name]} is now {now}.")
        entries[name] = now
        FILE.write_text(json.dumps(dict(sorted(entries.items())), indent=1) + "\n", "utf-8")
