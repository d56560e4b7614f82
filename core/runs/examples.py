"""Stores a few clean and attacked test samples, for the report."""

from typing import Any

import torch
from torch import Tensor, nn

from ..attacks.pgd import PGD
from ..data import Samples, by_length, sample_across_classes
from ..evaluation.evaluate import evaluate
from ..evaluation.results import Evaluation
from ..frequency import temporal_spectra
from ..hidden import HiddenSequence, Tap
from ..model import placement
from ..storage import FORMAT, write_tensors
from ..threats import WordSwaps
from ..tokens import embedded
from .folder import RunFolder, write_json
from .plan import Plan

MOST, MOST_SENTENCES = 4, 8
SPECTRUM_SAMPLES, SPECTRUM_BANDS = 64, 10


def store(folder: RunFolder, model: nn.Module, plan: Plan, result: Evaluation) -> None:
    """Attack the chosen samples again, since keeping every worst input could fill the memory."""
    chosen = plan.attacked.subset(_choose(result, MOST))
    batch, facts = chosen.batch(torch.arange(len(chosen))), dict[str, Any]()
    tensors = {"clean": batch.x, "mask": batch.mask, "index": batch.index, "labels": batch.y}
    tensors |= {f"extras/{name}": value for name, value in batch.extras.items()}
    if batch.x.is_floating_point():
        again = evaluate(
            model,
            chosen,
            plan.recipe.threat(),
            batch_size=plan.recipe.evaluating.batch_size,
            seed=result.seed,
            keep_adversarial=True,
        )
        tensors |= {name: getattr(again, name) for name in ("adversarial", "predicted", "attacked")}
    else:
        facts["hidden_spectrum"] = _hidden_spectrum(model, plan)
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    write_tensors(
        folder.examples_file, present, {"axes": batch.axes, "rate": plan.facts.get("rate"), **facts}
    )


def store_sentences(folder: RunFolder, samples: Samples, result: Evaluation) -> None:
    assert samples.lexicon is not None and result.adversarial is not None
    positions = samples.positions().tolist()
    sentences = [
        {
            "index": positions[row],
            **{key: int(getattr(result, key)[row]) for key in ("labels", "predicted", "attacked")},
            "pieces": samples.lexicon.rewritten(positions[row], result.adversarial[row]),
        }
        for row in _choose(result, MOST_SENTENCES).tolist()
    ]
    write_json(folder.sentences_file, {"format": FORMAT, "sentences": sentences})


def _hidden_spectrum(model: nn.Module, plan: Plan) -> dict[str, Any] | None:
    """The mean power of the hidden sequence, and of its change under PGD-20, in equal bands."""
    threat, marked = (
        plan.recipe.threat(),
        any(isinstance(m, HiddenSequence) for m in model.modules()),
    )
    if not marked or not threat.level or isinstance(threat, WordSwaps):
        return None
    samples = by_length(sample_across_classes(plan.attacked, SPECTRUM_SAMPLES, plan.recipe.seed))
    totals = torch.zeros(3, SPECTRUM_BANDS)
    for batch in samples.batches(min(16, plan.recipe.evaluating.batch_size)):
        with torch.no_grad():
            batch = embedded(model, batch.to(placement(model)[0] or "cpu"))
            delta = PGD(20, 0.25)(model, batch, threat, seed=plan.recipe.seed)
            clean, moved = (Tap()(model, batch.with_inputs(batch.x + d))[1] for d in (0, delta))
        for row, hidden in enumerate((clean, clean.with_inputs(moved.x - clean.x))):
            for _, frequencies, power in temporal_spectra(hidden):
                bands = (frequencies * SPECTRUM_BANDS).long().clamp_max(SPECTRUM_BANDS - 1).cpu()
                totals[row].index_add_(0, bands, power.sum(0).cpu())
                # Unmirrored bins count half, or a flat spectrum would sag at both ends.
                copies = torch.where((frequencies > 0) & (frequencies < 1), 2.0, 1.0).cpu()
                totals[2].index_add_(0, bands, copies * len(power) / 2)
    used = totals[2] > 0
    centres = (torch.arange(SPECTRUM_BANDS) + 0.5) / SPECTRUM_BANDS
    power, change = (totals[:2, used] / totals[2, used]).tolist()
    return {
        "n": len(samples),
        "frequencies": centres[used].tolist(),
        "clean": power,
        "change": change,
    }


def _choose(result: Evaluation, most: int) -> Tensor:
    """Samples that fell and samples that held, in turn, from as many classes as there are."""
    right = result.predicted == result.labels
    kinds = [right & ~result.survived, result.survived]
    free, shown = torch.ones_like(right), torch.zeros_like(right)
    for turn in range(min(most, len(right))):
        kind = kinds[2 * turn // most]
        wishes = (free & kind & ~shown, free & kind, free & right & ~shown, free & right, free)
        row = next(wish for wish in wishes if wish.any()).int().argmax()
        free[row] = False
        shown |= result.labels == result.labels[row]
    return (~free).nonzero()[:, 0]
