import pytest

from oversized import MAKERS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("make", MAKERS, ids=lambda make: make.__name__)
def test_an_input_past_a_limit_is_refused_with_that_limit(toughen, tmp_path, make):
    arguments, complaint = make(tmp_path)
    assert complaint in toughen("check", *arguments, code=2).stderr
