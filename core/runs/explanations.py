"""Measures what the report's explaining figures show, on a few test samples."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..attacks.objectives import margin
from ..attacks.oracle import Oracle
from ..attacks.pgd import PGD
from ..attacks.problem import BestSoFar, Problem
from ..batch import Batch
from ..data.samples import Samples, sample_across_classes
from ..errors import ToughenError
from ..evaluation.job import EvalJob
from ..evaluation.probing.model_under_test import ModelUnderTest
from ..frequency.spectra import band_powers, wave_dims
from ..models.access import Access, access_of
from ..models.hidden import HiddenSequence, Tap
from ..runtime.files import write_tensors
from ..runtime.rng import Noise
from ..threats.bands import Band
from ..threats.base import Threat
from ..threats.conversions import per_element
from .folder import RunFolder
from .harm import by_part
from .saliency import saliency

SAMPLES, BANDS = 32, 8
# The noise's RMS, as a share of the samples' standard deviation.
NOISE = 1.0
# The surface's steps along each direction, in budgets.
STEPS = torch.linspace(-1.5, 1.5, 13)


def store(folder: RunFolder, job: EvalJob) -> None:
    """A threat without a budget, or a model without a gradient, leaves the file empty."""
    assert isinstance(job.data, Samples)
    job = replace(job, data=sample_across_classes(job.data, SAMPLES, job.seed))
    threat = job.threat.members[0]
    if threat.eps_unit == "count":
        threat = per_element(threat, job.example) or threat
    possible = threat.level and Access.GRADIENTS in access_of(job.model)
    tensors, facts = _measured(job, threat) if possible else ({}, {})
    write_tensors(folder.explanations_file, tensors, facts)


def _measured(job: EvalJob, threat: Threat) -> tuple[dict[str, Tensor], dict[str, Any]]:
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
    shown: tuple[bool, dict[str, Tensor], dict[str, Any]] | None = None
    with job.opened("Explaining") as (model, first, chunks, advance):
        tested = ModelUnderTest(model, first, threat.bind(first), job.batch_size, "float32")
        for _, _, chunk in chunks:
            noise, region, best = (
                Noise.keyed(job.seed, chunk),
                threat.bind(chunk),
                BestSoFar(chunk),
            )
            problem = Problem.of(replace(tested.exact, draws=1), chunk, region, noise, best)
            PGD(20, 0.25).search(problem)
            attacked = problem.perturbed(best.delta)
            parts = by_part(problem.oracle, chunk, attacked)
            found = {f"harm/{name}": values for name, values in parts.items()}
            found |= _by_frequency(tested, threat, chunk, attacked, noise)
            for name, value in found.items():
                if name in totals and totals[name].shape != value.shape:
                    continue  # Its samples have fewer steps than spans.
                totals[name] = totals[name] + value.cpu()
            right = margin(tested.reference.logits(chunk), chunk.y) < 0
            if shown is None or (right.any() and not shown[0]):
                # A sample that is right, and if possible one that breaks.
                row = (right * (1 + (best.score > 0))).argmax()[None]
                shown = (
                    bool(right.any()),
                    *_around(tested, job, problem[row], best.delta[row]),
                )
            advance(len(chunk))
    assert shown is not None and isinstance(job.data, Samples)
    return totals | shown[1], shown[2] | {"n": len(job.data), "noise": NOISE}


def _by_frequency(
    tested: ModelUnderTest, threat: Threat, clean: Batch, attacked: Batch, noise: Noise
) -> dict[str, Tensor]:
    """Sums over the samples: of power and waves in each band, and of right answers under noise."""
    try:
        wave_dims(clean, "")
    except ToughenError:
        return {}
    found = {"sensitivity": _right_under_noise(tested.reference, threat, clean, noise)}
    pairs = {"input": [(clean, attacked.x)]}
    if any(isinstance(module, HiddenSequence) for module in tested.model.modules()):
        parts = torch.arange(len(clean), device=clean.x.device).split(tested.batch_size)
        pairs["hidden"] = [
            (_hidden(tested.model, clean[rows]), _hidden(tested.model, attacked[rows]).x)
            for rows in parts
        ]
    for place, parts_of in pairs.items():
        for name, changed in (("clean", False), ("change", True)):
            powers = [
                torch.stack(band_powers(b.with_inputs(x - b.x) if changed else b, BANDS))
                for b, x in parts_of
            ]
            found[f"{place}/{name}"] = torch.stack(powers).sum(0)
    return found


def _hidden(model: nn.Module, batch: Batch) -> Batch:
    with torch.no_grad():
        return Tap()(model, batch)[1]


def _right_under_noise(reference: Oracle, threat: Threat, batch: Batch, noise: Noise) -> Tensor:
    """Rows for low-pass and high-pass noise, as in figure 3 of Wang et al. Column 0 has none."""
    free = torch.ones_like(batch.x) * (1 if batch.free is None else batch.free)
    dims = wave_dims(batch, "")
    count = free.sum(dims, keepdim=True).clamp_min(1)
    centred = (batch.x - (batch.x * free).sum(dims, keepdim=True) / count) * free
    spread = (centred.square().sum(dims, keepdim=True) / count).sqrt()
    white, widths = noise.fork("band").normal(batch.x), torch.linspace(0, 1, BANDS + 1)[1:].tolist()
    right = []
    for band in [None, *[(0, width) for width in widths], *[(1 - width, 1) for width in widths]]:
        x = batch.x
        if band is not None:
            bounds = threat.bounds
            region = Band(1, bounds, band=band, relative=False).bind(batch)
            region = replace(region, eps=region.eps * NOISE * spread)
            x = region.apply(region.direction(white / spread.clamp_min(1e-12)))
        right.append((margin(reference.logits(batch.with_inputs(x)), batch.y) < 0).sum())
    counts = torch.stack(right)
    return torch.cat([counts[:1].expand(2, 1), counts[1:].view(2, -1)], 1)


def _around(
    tested: ModelUnderTest, job: EvalJob, problem: Problem, delta: Tensor
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The margin's surface around one sample, and its saliency."""
    sample, region, steps = problem.batch, problem.region, STEPS.to(delta)
    across = region.start(problem.noise.fork("across"))
    across = across * delta.norm() / across.norm().clamp_min(1e-30)
    copies = sample[sample.y.new_zeros(len(steps))]
    rows = [
        torch.cat([region.apply(along * delta + step * across) for along in steps])
        for step in steps
    ]
    surface = [margin(tested.reference.logits(copies.with_inputs(x)), copies.y) for x in rows]
    both = Batch.join([sample, problem.perturbed(delta)])
    tensors = {
        "steps": STEPS,
        "surface": torch.stack(surface),
        "saliency": saliency(tested.reference, both),
    }
    assert sample.index is not None
    facts: dict[str, Any] = {
        "index": int(sample.index),
        "label": int(sample.y),
        "axes": sample.axes,
    }
    if sample.tokens is None:
        tensors |= {"inputs": both.x} | ({} if both.mask is None else {"mask": both.mask})
    elif job.lexicon is not None:
        facts["tokens"] = job.lexicon.spellings(int(sample.index))
    return tensors, facts
