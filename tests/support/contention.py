"""Helpers for tests in which many jobs compete for four cards."""

from itertools import combinations

# A job's command that prints when it started and when it ended.
TIMED_SCRIPT = "date +%s.%N; sleep 0.3; date +%s.%N"


def mixed_sizes(count, rng):
    """Returns how many cards each of `count` jobs asks for.

    The fourth job needs all cards, and small jobs follow it.
    """
    sizes = [rng.choice([1, 1, 1, 2, 2, 3]) for _ in range(count)]
    sizes[3] = 4
    return sizes


def check_contention(outcomes, sizes):
    """Asserts that no two jobs had the same card at the same time, and returns their sizes in the order they ran."""
    spans = []
    for outcome, size in zip(outcomes, sizes, strict=True):
        cards = {gpu["address"] for gpu in outcome.ok().json["gpus"]}
        assert len(cards) == size
        times = [float(line) for line in outcome.err.splitlines() if not line.startswith("gpuvm: ")]
        spans.append((*times, cards))
    spans.sort(key=lambda span: span[0])
    side_by_side = [(first, second) for first, second in combinations(spans, 2) if second[0] < first[1]]
    assert [first[2] & second[2] for first, second in side_by_side] == [set()] * len(side_by_side)
    return [len(cards) for _, _, cards in spans]
