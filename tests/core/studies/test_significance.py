import numpy as np
import pytest

from toughen.core.runs.significance import holm, paired


def test_one_seed_gives_mcnemars_exact_test():
    found = paired([np.array([1] * 8 + [-1] + [0] * 91)], same_samples=True)
    assert found == pytest.approx((0.07, 2 * (1 + 9) / 2**9))


def rejected(gap, luck, same_samples, trials=400):
    """How often a difference is found. A seed's `luck` moves all of its samples together."""
    draws, count = np.random.default_rng(0), 0
    for _ in range(trials):
        ease = draws.normal(size=300) + 0.3 * draws.normal(size=(2, 1, 300))
        scores = ease + luck * draws.normal(size=(2, 3, 1)) + 0.3 * draws.normal(size=(2, 3, 300))
        differences = (scores[0] + gap > 0).astype(int) - (scores[1] > 0)
        count += paired(list(differences), same_samples).p_value < 0.05
    return count / trials


@pytest.mark.parametrize("same_samples", [True, False])
def test_neither_the_samples_nor_lucky_seeds_pass_for_a_difference(same_samples):
    assert rejected(0, 0, same_samples) <= 0.05
    assert rejected(0, 0.2, same_samples) <= 0.1  # As `paired` documents.
    assert rejected(0.4, 0.02, same_samples) > 0.95


def test_a_few_samples_prove_nothing_however_well_the_seeds_agree():
    assert paired([np.ones(3)] * 5, same_samples=True) == (1, 0.25)
    assert paired([np.zeros(3)] * 5, same_samples=True) == (0, 1)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([]) == []
