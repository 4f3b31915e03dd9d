"""Groups things that share a mark, directly or through others."""

from collections.abc import Hashable, Iterable

from scipy.cluster.hierarchy import DisjointSet


def linked(marks: Iterable[Iterable[Hashable]]) -> list[int]:
    """The group of each thing, given its marks. Groups are numbered as they first occur."""
    groups = DisjointSet()
    holders: dict[Hashable, int] = {}
    for thing, own in enumerate(marks):
        groups.add(thing)
        for mark in own:
            groups.merge(thing, holders.setdefault(mark, thing))
    numbers: dict[int, int] = {}
    return [numbers.setdefault(groups[thing], len(numbers)) for thing in range(len(groups))]
