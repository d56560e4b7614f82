"""The suite `certify`: what no attack can do to the smoothed model, beside what one did."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...attacks.base import require_positive
from ...errors import ToughenError
from ...models.black_box import box_in
from ...task import is_classification
from ...threats.conversions import usual_sigma
from ...threats.norms import L2
from ..driver import Schedule, drive
from ..job import EvalJob
from ..stages.smoothing import OTHER_DRAWS, SmoothingStage
from .composite import CompositeSuite, Part


class Certify(CompositeSuite):
    """Randomized smoothing (Cohen et al., 2019). Each certificate is wrong with chance `alpha`.

    A sample counts as robust if its certificate covers all that the threat allows. For L∞ that
    takes a radius of ε·√d.

    Args:
        sigma: In the data's units. By default half an L2 budget, or four times an L∞ one.
        draws: For each sample. 1,000 can certify a radius of 2.46σ, and 100,000 one of 3.81σ.
    """

    kind = "proof"
    limit = 100  # A certificate costs a thousand passes.

    def __init__(self, sigma: float | None = None, draws: int = 1000, alpha: float = 0.001) -> None:
        require_positive(sigma=sigma, draws=draws)
        if not 0 < alpha < 0.5:
            raise ToughenError(f"alpha is a chance of error, from 0 to 0.5, not {alpha}.")
        self.sigma, self.draws, self.alpha = sigma, draws, alpha

    def all_parts(self, job: EvalJob) -> dict[str, Part]:
        if job.example.tokens is not None:
            return {"smoothing": "Tokens are discrete, so no radius around them can be certified."}
        if not is_classification(job.task):
            return {"smoothing": "Smoothing votes among classes; for proofs, use the suite verify."}
        sigma = self.sigma
        with suppress(ToughenError):
            sigma = sigma or float(f"{float(usual_sigma(job.threat, job.example)):.3g}")
        if not sigma:
            return {"smoothing": "No level of noise follows from this threat; set eval.sigma."}
        if (box := box_in(job.model)) and box.queries < (needed := self.draws + OTHER_DRAWS):
            reason = f"It takes {needed:,} queries a sample; raise the queries, or lower the draws."
            return {"smoothing": reason}
        settings = {"sigma": sigma, "draws": self.draws, "alpha": self.alpha}
        schedule = Schedule(
            self.name,
            "Certifying",
            lambda context: [SmoothingStage(context, sigma, self.draws, self.alpha)],
            {"name": "smoothed", "eps": None, **settings},
            level=0,
            searched=L2(sigma),
            singly=True,
        )
        job = replace(job, precision="float32", target=None)
        return {"smoothing": partial(drive, job, schedule)}
