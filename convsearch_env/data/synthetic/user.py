"""The simulated user, who says what they mean only when the question is to the point."""

import re

from convsearch_env.data.synthetic.kinds import KINDS
from convsearch_env.state import State
from convsearch_env.users import ClarifyingQuestion

# No passage holds any of these words, so they leave the next retrieval as it is.
UNHELPFUL_REPLY = "Sorry, I cannot say."
_MAX_WORDS = 50
# No passage is shorter than this.
_PASTED_WORDS = 14
_WORD = re.compile(r"[^\W_]+")
_RIVAL_DESCRIPTORS = {each: kind.descriptors for kind in KINDS for each in kind.descriptors}


def simulated_reply(question: ClarifyingQuestion) -> str | None:
    """The turn's `reply` if the question is to the point, else one that tells nothing.

    A question is to the point if it offers at least one of the turn's readings and no other
    descriptor of their kind, is short, and is not pasted from a retrieved passage.
    """
    words = _words(question.text)
    to_the_point = (
        len(words) <= _MAX_WORDS
        and _offers_only(question.turn.readings, words)
        and not _is_pasted(words, question.state)
    )
    return question.turn.reply if to_the_point else UNHELPFUL_REPLY


def _words(text: str) -> list[str]:
    # Reward tokens would not do: they join "painter/sculptor" into one word.
    return _WORD.findall(text.casefold())


def _offers_only(readings: tuple[str, ...], words: list[str]) -> bool:
    rivals = (rival for reading in readings for rival in _RIVAL_DESCRIPTORS.get(reading, readings))
    offered = {descriptor for descriptor in rivals if _names(descriptor, words)}
    return bool(offered) and offered.issubset(readings)


def _names(descriptor: str, words: list[str]) -> bool:
    """The first word is enough, as in "the fishing or the mining one?"."""
    keyword = _words(descriptor)[0]
    return keyword in words or f"{keyword}s" in words


def _is_pasted(words: list[str], state: State) -> bool:
    shown = [" ".join(_words(hit.text)) for search in state.searches for hit in search.hits]
    starts = range(len(words) - _PASTED_WORDS + 1)
    runs = (" ".join(words[start : start + _PASTED_WORDS]) for start in starts)
    return any(run in passage for run in runs for passage in shown)
