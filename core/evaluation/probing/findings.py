"""Every warning that an evaluation can give."""

from ...warnings import Caution

_MASKED = (
    " BPDA, which differentiates through such steps, and a gradient-free attack were added. "
    "The robust accuracy may still be too high."
)

FINDINGS = {
    caution.code: caution
    for caution in (
        Caution(
            "zero-gradient",
            "The input gradient is zero or missing, wholly or in part, as after rounding, "
            "detaching or saturating." + _MASKED,
            doubt=True,
        ),
        Caution(
            "non-finite-gradient",
            "Some input gradients are NaN or infinite, and were of no use to the attacks."
            + _MASKED,
            doubt=True,
        ),
        Caution(
            "misleading-gradient",
            "The outputs don't change as the gradient says they will. Reversed, averaged, "
            "BPDA and gradient-free attacks were added. The robust accuracy may still "
            "be too high.",
            doubt=True,
        ),
        Caution(
            "discontinuous",
            "The output jumps within the budget, as after an argmax, a threshold or rounding, and "
            "no gradient sees a jump." + _MASKED,
            doubt=True,
        ),
        Caution(
            "effort-exhausted",
            "The search reached its limit of passes while samples were still breaking, so the "
            "robust accuracy may be too high. Raise the effort, as with eval.effort=4.",
            doubt=True,
        ),
        Caution(
            "zero-budget",
            "ε is 0, so nothing was attacked, and the robust accuracy is only the clean figure.",
            doubt=True,
        ),
        Caution(
            "nothing-to-perturb",
            "The mask, the support, the band, the bounds or the budget leaves nothing to change in "
            "some samples. They count as survivors, so the robust accuracy is too high. A mask is "
            "true on the data.",
            doubt=True,
        ),
        Caution(
            "nothing-to-target",
            "All or most samples are of their target class already, so they hold without being "
            "attacked. The target is the wrong answer that an attacker wants; see its success.",
            doubt=True,
        ),
        Caution(
            "inverted-mask",
            "The inputs are constant where the mask is true, and vary where it is false. If true "
            "marks padding, only padding was attacked; pass ~mask.",
            doubt=True,
        ),
        Caution(
            "budget-below-resolution",
            "The inputs are large whole numbers, and ε is below 1, the smallest change that they "
            "can hold. It is in the data's own units: on values from 0 to 255, 8/255 is written 8.",
            doubt=True,
        ),
        Caution(
            "budget-lost",
            "ε is too small for the precision of the inputs or of the model, so rounding undoes "
            "most of a perturbation. Raise ε; it is in the inputs' own units.",
            doubt=True,
        ),
        Caution(
            "budget-between-values",
            "The inputs take only a few values, such as whole numbers or codes, and ε reaches at "
            "most halfway from one to the next. No perturbation changed the model's outputs, as "
            "when it rounds. Raise ε to a step between values.",
            doubt=True,
        ),
        Caution(
            "unguided-swaps",
            "The gradient is zero, not finite or misleading, so the words to change were sought "
            "by the model's scores alone. The robust accuracy may be too high.",
            doubt=True,
        ),
        Caution(
            "padding-dependent",
            "The outputs change with the amount of padding, so the model ignores its mask. Other "
            "batches will give other figures.",
            doubt=True,
        ),
        Caution(
            "random-model",
            "The same input gives different outputs. Attacks averaged over the model's draws "
            "(EOT), and each verdict rests on one draw. An attacker who may retry will do better.",
            doubt=True,
        ),
        Caution(
            "batch-dependent",
            "A sample's outputs depend on the rest of its batch, as with batch statistics. Each "
            "was attacked in its own batch; other batches will give other figures.",
            doubt=True,
        ),
        Caution(
            "not-converged",
            "The attack was still gaining on some samples when it stopped, so a longer one was "
            "added.",
        ),
        Caution(
            "still-not-converged",
            "Even the longer attack was still gaining when it stopped. The robust accuracy may be "
            "too high; try the suite autoattack.",
            doubt=True,
        ),
        Caution(
            "gradient-free-stronger",
            "Square, which uses no gradient, broke samples that the gradient attacks couldn't. "
            "That points to masked gradients, and the robust accuracy may be too high.",
            doubt=True,
        ),
        Caution(
            "over-budget",
            "An attack returned inputs outside the threat. They were thrown out, so it may have "
            "missed some that are inside.",
            doubt=True,
        ),
        Caution(
            "limited-attacker",
            "In one evaluation the attacker knew only a part of the model, or another one. Its "
            "figure is not the model's robust accuracy.",
            doubt=True,
        ),
        Caution(
            "queries-exhausted",
            "Samples were still breaking when the queries ran out, or there were too few for "
            "inputs of this size. An attacker with more would do better; raise the queries.",
            doubt=True,
        ),
        Caution(
            "no-decision-attack",
            "The black box gives labels or little more, and no decision-based attack ran. There "
            "is one for L∞ and one for L2. The robust accuracy may be far too high.",
            doubt=True,
        ),
        Caution(
            "interrupted",
            "The black box failed before the attacks ended, so the robust accuracy is too high.",
            doubt=True,
        ),
        Caution(
            "proof-refuted",
            "An attack broke a sample that the suite verify had proved, so the model isn't the "
            "fixed function that was bounded. That sample counts as broken; trust no other proof.",
            doubt=True,
        ),
        Caution(
            "coarse-scores",
            "Small changes mostly leave the black box's scores as they are, as with votes or "
            "rounding, so a decision-based attack was added.",
        ),
        Caution(
            "non-finite-output",
            "The model answered some inputs with NaN or infinity. Each counts as a wrong answer.",
        ),
        Caution(
            "probabilities",
            "The model returns probabilities and not logits, so the logits were recovered from it.",
        ),
        Caution(
            "squashed-output",
            "The model ends in a function that saturates, such as tanh, so the attacks searched "
            "on the scores before it too.",
        ),
        Caution(
            "restored-gradient",
            "The model cuts its gradient, as with no_grad or detach, so the attacks searched with "
            "the whole gradient restored.",
        ),
        Caution(
            "budget-units",
            "ε is under 0.2% of the inputs' standard deviation. Check that it is in their units: "
            "on values from 0 to 255, 8/255 is written 8.",
        ),
        Caution(
            "constant-model",
            "The model gives one class for every sample. Its robust accuracy is only that class's "
            "share of the data; see the balanced accuracy.",
            doubt=True,
        ),
        Caution(
            "batches-split",
            "Batches didn't fit in memory, and ran in pieces. A lower batch size avoids the retry.",
        ),
    )
}

MASKING = {"zero-gradient", "non-finite-gradient", "misleading-gradient", "discontinuous"}
# Such a model's answers can't be compared from one pass to the next.
UNSTEADY = {"random-model", "batch-dependent"}

# A finding that counts samples needs more than one of them, and more than this share. Any other
# that counts needs half of the samples.
CHANCE = {
    "not-converged": 0.01,
    "still-not-converged": 0.01,
    "gradient-free-stronger": 0.002,
    "nothing-to-perturb": 0.01,
    "nothing-to-target": 0.75,
}
