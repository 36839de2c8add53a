"""Reads a user's conversations and passages as the environment would, and says what they hold."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator
from pathlib import Path

from convsearch_env.data import custom
from convsearch_env.data.documents import is_document
from convsearch_env.data.files import existing_file
from convsearch_env.data.passages import read_passages
from convsearch_env.errors import DataError, OptionError


def check(
    dataset: Path | None, corpus: Path | None, replies: Collection[str], shown_words: int
) -> Iterator[str]:
    """Lines of findings. What would stop a run or falsify its scores raises."""
    if dataset is None and corpus is None:
        raise OptionError("There is nothing to check. Give --dataset, --corpus or both.")
    gold: dict[str, str] = {}
    if dataset is not None:
        split = custom.read("all", existing_file(dataset, "--dataset"), replies)
        turns = [turn for each in split.conversations for turn in each.turns]
        actions = Counter(action for turn in turns for action in turn.actions)
        yield f"{dataset}: {len(split.conversations):,} conversations, {len(turns):,} turns"
        yield f"  right actions: {_counts(actions)}"
        yield f"  turns with gold passages: {sum(bool(turn.passage_ids) for turn in turns):,}"
        yield f"  turns with a rewrite: {sum(bool(turn.rewrite) for turn in turns):,}"
        gold = {name: turn.id for turn in reversed(turns) for name in turn.passage_ids}
    if corpus is not None:
        unseen = yield from _check_corpus(corpus, gold, shown_words)
        if unseen:
            example = min(unseen)
            remedy = "Correct `passage_ids`, or add the passages."
            if is_document(Path(example)):
                remedy += (
                    f" An id ends in a number, as in '{example}#1': see `convsearch data cut`."
                )
            raise DataError(
                f"{len(unseen):,} of {len(gold):,} gold passages are not in the corpus, such as "
                f"{example!r} of turn {gold[example]}. {remedy}"
            )


def _check_corpus(
    corpus: Path, gold: Collection[str], shown_words: int
) -> Generator[str, None, set[str]]:
    """Ends with the gold ids that it has not met."""
    unseen, lengths = set(gold), Counter[int]()
    for passage in read_passages(corpus):
        unseen.discard(passage.id)
        lengths[len(passage.text.split())] += 1
    mean = sum(length * count for length, count in lengths.items()) / lengths.total()
    yield f"{corpus}: {lengths.total():,} passages of {mean:.0f} words on average"
    if lengths[0]:
        yield f"  without text: {lengths[0]:,}"
    if long := sum(count for length, count in lengths.items() if length > shown_words):
        yield f"  longer than the {shown_words} words that `passage_words` shows: {long:,}"
    return unseen


def _counts(counter: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counter.most_common())
