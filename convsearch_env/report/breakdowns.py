"""Where an agent does well or badly: by depth, at shifts of topic, and by right action."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

from convsearch_env.evaluation.results import Context, TurnRecord
from convsearch_env.records import TITLE_SEPARATOR

METRICS = ("nDCG@3", "F1", "action_accuracy", "return")
# Few conversations are longer, so later turns count as this one.
DEEPEST = 12


def topic_shifts(turns: Sequence[TurnRecord], contexts: Mapping[str, Context]) -> dict[str, bool]:
    """Whether a turn's gold passages share no article with the last turn's that had some.

    First turns, and turns whose gold passages or titles are unknown, are left out.
    """
    articles = {
        passage.id: passage.title.partition(TITLE_SEPARATOR)[0]
        for context in contexts.values()
        for passage in context.gold_passages
    }
    last: dict[str, set[str]] = {}
    shifts = {}
    for turn in turns:
        if topics := {title for name in turn.gold.passage_ids if (title := articles.get(name))}:
            if turn.conversation_id in last:
                shifts[turn.turn_id] = topics.isdisjoint(last[turn.conversation_id])
            last[turn.conversation_id] = topics
    return shifts


def means_by(
    turns: Iterable[TurnRecord], group_of: Callable[[TurnRecord], int | None]
) -> dict[str, list[tuple[int, float, int]]]:
    """For each metric: a group, its mean, and how many turns have the metric there."""
    values: dict[str, dict[int, list[float]]] = {metric: {} for metric in METRICS}
    for turn in turns:
        if (group := group_of(turn)) is not None:
            for metric in values.keys() & turn.scores.keys():
                values[metric].setdefault(int(group), []).append(turn.scores[metric])
    return {
        metric: [(group, fmean(found), len(found)) for group, found in sorted(groups.items())]
        for metric, groups in values.items()
    }


def confusion(turns: Iterable[TurnRecord]) -> list[tuple[str, str, int]]:
    """How often each label met each action, which is empty without a reply."""
    pairs = Counter(
        (key.removeprefix("label/"), turn.action or "")
        for turn in turns
        for key in turn.counts
        if key.startswith("label/")
    )
    return [(*pair, count) for pair, count in sorted(pairs.items())]
