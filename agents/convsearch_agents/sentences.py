"""Cuts passages into sentences, and picks the one that best matches a query."""

import re
from itertools import pairwise

from convsearch_env import Search
from convsearch_env.retrieval import LUCENE_STOPWORDS
from convsearch_env.text import tokens

# An end mark and then no lower-case letter, but not after an initial or a short title.
_SENTENCE_END = re.compile(
    r"[.!?。！？](?:(?<=[。！？])"
    r"|(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Jr|No|vs)\.)(?<!\bMrs\.)[\"”]?\s+(?![a-z\s]))"
)


def sentence_bounds(text: str) -> list[int]:
    """Where each sentence starts, and then the text's length."""
    return [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]


def sentences(text: str) -> list[str]:
    """
    >>> sentences("Dr. J. Vell sailed in 1702. It took approx. three weeks.")
    ['Dr. J. Vell sailed in 1702.', 'It took approx. three weeks.']
    """
    parts = (text[start:end].strip() for start, end in pairwise(sentence_bounds(text)))
    return list(filter(None, parts))


def best_sentence(search: Search) -> str | None:
    """The first sentence with the most of the query's words, or None if there is no sentence."""
    wanted = set(tokens(search.query)).difference(LUCENE_STOPWORDS)
    found = (sentence for hit in search.hits for sentence in sentences(hit.text))
    return max(found, key=lambda each: len(wanted.intersection(tokens(each))), default=None)
