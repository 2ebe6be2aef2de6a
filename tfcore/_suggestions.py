"""Formats the nearest names for an error message about an unknown name."""

import itertools
from collections.abc import Iterable

__all__ = ["find_nearest_names", "format_suggestions"]

_MAX_SUGGESTIONS = 3
_MAX_COMPARED_NAMES = 50


def find_nearest_names(name: str, candidates: Iterable[str]) -> list[str]:
    """Return up to three `candidates` that are similar to `name` or contain it, nearest first."""
    import difflib
    import heapq

    def get_bigrams(text: str) -> set[tuple[str, str]]:
        return set(itertools.pairwise(text))

    def compute_jaccard_index(candidate: str) -> float:
        other_bigrams = get_bigrams(candidate)
        return len(bigrams & other_bigrams) / (len(bigrams | other_bigrams) or 1)

    # difflib takes quadratic time for each pair, so it only ranks the best bigram matches.
    bigrams = get_bigrams(name)
    shortlist = heapq.nlargest(_MAX_COMPARED_NAMES, candidates, key=compute_jaccard_index)
    nearest = difflib.get_close_matches(name, shortlist, _MAX_SUGGESTIONS)
    return nearest or [item for item in shortlist if name and name in item][:_MAX_SUGGESTIONS]


def format_suggestions(name: str, candidates: Iterable[str]) -> str:
    """Return a suffix such as `; did you mean 'a' or 'b'?`, or "" if no candidate is similar."""
    nearest = find_nearest_names(name, candidates)
    return f"; did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
