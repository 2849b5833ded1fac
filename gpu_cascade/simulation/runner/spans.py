"""Sets of trials, as lists of ranges: a mask of a billion trials would take too much memory."""

from collections.abc import Iterable, Iterator


def gaps(spans: Iterable[range], trials: int) -> list[range]:
    """The trials that none of the spans holds."""
    found, passed = [], 0
    for span in sorted([*filter(None, spans), range(trials, trials + 1)], key=lambda x: x.start):
        found.append(range(trials)[passed : span.start])
        passed = max(passed, span.stop)
    return list(filter(None, found))


def cut(spans: list[range], places: range) -> Iterator[range]:
    """Some places in the spans, taken end to end."""
    passed = 0
    for span in spans:
        if part := span[max(places.start - passed, 0) : max(places.stop - passed, 0)]:
            yield part
        passed += len(span)


def deal(seen: list[list[range]], rank: int, trials: int) -> list[tuple[range, range]]:
    """Give each saved chunk to one of the ranks that see it, and each trial to one chunk.

    Returns one rank's chunks, each with the trials that it supplies.
    """
    viewers: dict[range, list[int]] = {}
    for viewer, chunks in enumerate(seen):
        for chunk in chunks:
            viewers.setdefault(chunk, []).append(viewer)
    own, passed = [], 0
    for number, chunk in enumerate(sorted(viewers, key=lambda x: (x.start, -x.stop))):
        if viewers[chunk][number % len(viewers[chunk])] == rank:
            own.append((chunk, range(max(chunk.start, passed), min(chunk.stop, trials))))
        passed = max(passed, chunk.stop)
    return own
