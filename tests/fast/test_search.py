import math

from hypothesis import given
from hypothesis import strategies as st

from runner.workflows.bisect.search import narrow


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
