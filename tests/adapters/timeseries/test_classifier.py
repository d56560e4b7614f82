import numpy as np
import pandas
import pytest
from sktime.utils.estimator_checks import check_estimator

from helpers import waves
from toughen.adapters.timeseries import RobustClassifier
from toughen.core import ToughenError

pytestmark = pytest.mark.slow(first=True)


@pytest.mark.filterwarnings("ignore:By the last epoch")
def test_it_passes_sktimes_estimator_checks():
    outcomes = check_estimator(RobustClassifier, verbose=False)
    assert len(outcomes) > 100
    assert {name: fault for name, fault in outcomes.items() if fault != "PASSED"} == {}


def test_it_learns_a_ragged_panel_with_gaps_and_is_attacked():
    def panel(seed):
        x, y = waves(60, seed=seed)
        x[::7, 0, 5] = np.nan
        frames = [pandas.DataFrame(series.T[: 18 + n % 7].numpy()) for n, series in enumerate(x)]
        return frames, np.array(["slow", "Middle", "fast"])[y]

    settings = {"model_params": {"widths": [8]}, "epochs": 15, "train_params": {"lr": 0.02}}
    classifier, (X, y) = RobustClassifier(**settings).fit(*panel(0)), panel(1)
    result = classifier.attack(X, y)
    assert result.clean.accuracy == classifier.score(X, y) > 0.9
    assert 0.5 < result.robust.accuracy <= result.clean.accuracy
    assert result.threat["eps"] == pytest.approx([0.07, 0.07], abs=0.003)
    with pytest.raises(ToughenError, match="y holds 'new'"):
        classifier.attack(X, ["new"] * 60)
