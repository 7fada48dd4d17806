"""When a key is captured, and what is let go."""

import pytest

from gpusched import GpuSchedError
from gpusched._graphed import cache
from gpusched._graphed.cache import GraphCache


class Recording:
    def __init__(self, nbytes=1):
        self.nbytes = nbytes


def call(graphs, key, nbytes=1):
    """What happens to one call."""
    if graphs.find(key) is not None:
        return "replay"
    if not graphs.claim(key):
        return "plain"
    graphs.settle(key, Recording(nbytes))
    return "capture"


def warm(graphs, key, nbytes=1):
    while call(graphs, key, nbytes) != "capture":
        pass


def test_the_third_call_with_a_key_is_captured():
    graphs = GraphCache(100)
    assert [call(graphs, key) for key in "aabaa"] == ["plain"] * 3 + ["capture", "replay"]


def test_calls_during_a_capture_run_plainly():
    graphs = GraphCache(100)
    assert [graphs.claim("a") for _ in range(9)].count(True) == 1
    graphs.settle("a", None)
    assert [graphs.claim("a") for _ in range(3)] == [False, False, True]


def test_a_failure_is_raised_anew_for_its_key_alone():
    graphs, error = GraphCache(100), GpuSchedError("why")
    graphs.settle("a", error)
    with pytest.raises(GpuSchedError, match="why") as caught:
        graphs.find("a")
    assert caught.value is not error
    assert graphs.find("b") is None


def test_the_least_recently_used_goes_when_there_are_too_many():
    graphs = GraphCache(10_000)
    for key in range(cache.MAX_RECORDINGS + 1):
        warm(graphs, key)
        graphs.find(0)
    assert [key for key in range(cache.MAX_RECORDINGS) if graphs.find(key) is None] == [1]


def test_bytes_are_bounded_but_one_graph_of_any_size_is_kept():
    graphs = GraphCache(100)
    for key, nbytes in enumerate([40, 40, 40]):
        warm(graphs, key, nbytes)
    assert graphs.nbytes == 80
    warm(graphs, "huge", 500)
    assert (graphs.nbytes, call(graphs, "huge")) == (500, "replay")


def test_keys_that_never_recur_evict_nothing_and_are_forgotten():
    graphs = GraphCache(100)
    warm(graphs, "steady")
    assert {call(graphs, key) for key in range(3 * cache.MAX_REMEMBERED)} == {"plain"}
    assert call(graphs, "steady") == "replay"
    assert len(graphs._calls) == cache.MAX_REMEMBERED


def test_a_cycle_of_too_many_keys_seldom_captures():
    graphs = GraphCache(10_000)
    outcomes = [call(graphs, key) for _ in range(100) for key in range(100)]
    assert outcomes.count("capture") < len(outcomes) / cache.PLAIN_CALLS_WHEN_FULL
