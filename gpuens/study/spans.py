"""Sets of positions in a sequence of subsets, as sorted half-open intervals that do not touch."""

from collections.abc import Iterable

Spans = tuple[tuple[int, int], ...]


def size(spans: Spans) -> int:
    return sum(stop - start for start, stop in spans)


def union(spans: Iterable[tuple[int, int]]) -> Spans:
    """Return the positions in any of some intervals."""
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        else:
            joined.append((start, stop))
    return tuple(joined)


def overlap(one: Spans, other: Spans) -> int:
    """Return how many positions are in both."""
    return size(one) + size(other) - size(union(one + other))


def without(spans: Spans, removed: Spans) -> Spans:
    """Return the positions in `spans` that are not in `removed`."""
    left = []
    for start, stop in spans:
        for low, high in removed:
            if low < stop and high > start:
                left.append((start, low))
                start = high
        left.append((start, stop))
    return tuple((start, stop) for start, stop in left if start < stop)
