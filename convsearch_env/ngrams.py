"""N-gram overlap, which unlike token overlap depends on word order."""

from collections.abc import Sequence

from convsearch_env.text import overlap_f1, tokens

# The longest references that are compared by unigrams and by bigrams. Longer ones share many
# bigrams with any text on their topic, so they are compared by trigrams.
_MAX_UNIGRAM_REFERENCE_TOKENS = 2
_MAX_BIGRAM_REFERENCE_TOKENS = 10


def build_ngrams(text_tokens: Sequence[str], order: int) -> list[str]:
    """Each sequence of `order` adjacent tokens, joined by spaces.

    >>> build_ngrams(["born", "in", "oslo"], 2)
    ['born in', 'in oslo']
    """
    starts = range(len(text_tokens) - order + 1)
    return [" ".join(text_tokens[start : start + order]) for start in starts]


def compute_best_ngram_f1(text: str, references: Sequence[str]) -> float:
    """The best n-gram F1 of `text` against any reference, or 0 without one.

    Only the reference's length selects n. If a short `text` could select unigrams, a constant
    "yes" would outscore a retrieved sentence.

    >>> compute_best_ngram_f1("in Oslo born", ["born in Oslo"])
    0.5
    """
    text_tokens, best_score = tokens(text), 0.0
    for reference_tokens in map(tokens, references):
        order = _select_ngram_order(len(reference_tokens))
        score = overlap_f1(build_ngrams(text_tokens, order), build_ngrams(reference_tokens, order))
        best_score = max(best_score, score)
    return best_score


def _select_ngram_order(reference_length: int) -> int:
    if reference_length <= _MAX_UNIGRAM_REFERENCE_TOKENS:
        return 1
    return 2 if reference_length <= _MAX_BIGRAM_REFERENCE_TOKENS else 3
