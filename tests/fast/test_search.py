import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.analysis.comparison import Row
from runner.workflows.bisect.search import narrow
from runner.workflows.bisect.trials import Trial


@given(st.integers(0, 60), st.data())
def test_the_search_brackets_the_change_as_closely_as_the_broken_builds_allow(between, data):
    change = data.draw(st.integers(1, between + 1))
    broken = data.draw(st.sets(st.integers(1, between))) if between else set()
    tried = []

    def test(build, left):
        tried.append(build)
        return "skip" if int(build) in broken else "bad" if int(build) >= change else "good"

    bracket = narrow("0", [str(number) for number in range(1, between + 1)], str(between + 1), test)
    good, bad = int(bracket.last_good), int(bracket.first_bad)
    assert good < change <= bad
    assert list(map(int, bracket.skipped)) == list(range(good + 1, bad))
    assert set(range(good + 1, bad)) <= broken
    assert len(tried) == len(set(tried)) <= len(broken) + math.ceil(math.log2(between + 1)) + bool(broken)


@pytest.mark.parametrize(("low", "high", "minutes"), [(0.99, 1.01, 4), (0.97, 1.03, 9), (0.5, 2, 20), (None, None, 20)])
def test_the_advised_budget_grows_with_the_interval_that_is_left(low, high, minutes):
    row = Row("M", {}, "case", "torch", 1, "a", "b", 1, 1, 1, low, high, "inconclusive")
    assert Trial(row, budget_seconds=120).budget_to_decide(3) == minutes
