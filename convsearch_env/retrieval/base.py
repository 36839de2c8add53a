"""The retriever interface, and the one way in which the environment calls it."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from convsearch_env.errors import OptionError, RetrieverError, require_integer
from convsearch_env.records import Hit

# As long as an action may be.
MAX_QUERY_CHARACTERS = 1_000_000


@runtime_checkable
class Retriever(Protocol):
    """Anything that finds passages for a batch of queries."""

    def search(self, queries: Sequence[str], k: int) -> Sequence[Sequence[Hit]]:
        """Up to `k` matching passages per query, best first. A failure raises."""
        ...


def check_search_arguments(queries: Sequence[str], k: int) -> int:
    """Returns `k`. A lone string is refused, since it would be searched letter by letter."""
    if isinstance(queries, str) or not hasattr(queries, "__len__"):
        raise OptionError("search takes a list of queries. For one, write search([query])[0].")
    for query in queries:
        if len(query) > MAX_QUERY_CHARACTERS:
            raise OptionError(f"A query has over {MAX_QUERY_CHARACTERS:,} characters. Shorten it.")
    return require_integer("k", k, 1)


def within_limit(queries: Sequence[str]) -> list[str]:
    """A query that is too long keeps its end, where a clarification or the question stands."""
    return [query[-MAX_QUERY_CHARACTERS:] for query in queries]


def retrieve(retriever: Retriever, queries: Sequence[str], k: int) -> list[list[Hit]]:
    """Searches with any retriever. Whatever goes wrong is a `RetrieverError`, never no hits."""
    try:
        found = [
            [hit if _is_plain(hit) else _as_hit(hit) for hit in hits[:k]]
            for hits in retriever.search(within_limit(queries), k=k)
        ]
        if len(found) != len(queries):
            raise ValueError(f"it returned {len(found)} lists of hits for {len(queries)} queries")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise RetrieverError(f"The retriever {type(retriever).__name__} failed. {cause}") from error
    return found


def _is_plain(hit: Hit) -> bool:
    return (
        type(hit) is Hit
        and type(hit.id) is type(hit.title) is type(hit.text) is str
        and type(hit.score) is float
    )


def _as_hit(hit: Hit) -> Hit:
    """A user's own record of a hit needs only the four attributes."""
    if not isinstance(hit.text, str):
        raise TypeError(f"the text of hit {hit.id!r} is {type(hit.text).__name__}, not a string")
    return Hit(str(hit.id), str(hit.title or ""), hit.text, float(hit.score))
