"""Measures what docs/rewards.md says of IG's defaults and limits, on training splits.

python benchmarks/information_gain.py
"""

import random
from statistics import fmean

from tracks import CLARIFICATION, TOPIOCQA

from convsearch_env import Action, Driver, Hit, InformationGain, Reward
from convsearch_env.text import tokens


def separation(gain: InformationGain) -> float:
    """Mean IG of a search with the question if it finds a gold passage, less that if not."""
    driver = CLARIFICATION.make_driver(
        CLARIFICATION.train_split, episode="turn", reward=Reward(ig=gain)
    )
    turns = [turn for turn in driver.data.turns.values() if turn.passage_ids and turn.answers]
    starts = [driver.start(turn.id) for turn in turns]
    gains = {True: [], False: []}
    for step in driver.step(starts, [Action.search(turn.question) for turn in turns]):
        found = {hit.id for hit in step.episode.state.searches[-1].hits}
        gains[not found.isdisjoint(step.episode.turn.passage_ids)].append(step.reward)
    return fmean(gains[True]) - fmean(gains[False])


class ById:
    """A retriever whose query is a passage's id."""

    def __init__(self, driver: Driver) -> None:
        self.hits = {p.id: Hit(p.id, p.title, p.text, 1.0) for p in driver.data.whole.passages}

    def search(self, queries: list[str], k: int) -> list[list[Hit]]:
        return [[self.hits[query]] for query in queries]


def missed_in_gold(passages: ById) -> float:
    """The share of short references that earn nothing from their own gold passage."""
    gain = InformationGain()
    driver = Driver.make(
        TOPIOCQA.env_id, split=TOPIOCQA.train_split, episode="turn", retriever=passages
    )
    turns = [turn for turn in driver.data.turns.values() if turn.passage_ids and turn.answers]
    short = [turn for turn in turns if len(tokens(turn.answers[0])) <= gain.short_tokens]
    starts = [driver.start(turn.id) for turn in short]
    steps = driver.step(starts, [Action.search(turn.passage_ids[0]) for turn in short])
    return fmean(step.reward == 0 for step in steps)


def main() -> None:
    passages, draw = ById(TOPIOCQA.make_driver(TOPIOCQA.train_split)), random.Random(0)
    texts = [hit.text.lower() for hit in passages.hits.values()]
    by_letters = fmean("no" in " ".join(draw.sample(texts, 3)) for _ in range(10_000))
    print(f"INSCIT, the best passage: {separation(InformationGain()):.2f}")
    print(f"INSCIT, joined passages: {separation(InformationGain(joined=True)):.2f}")
    print(f'TopiOCQA, three random passages with the letters "no": {by_letters:.0%}')
    print(f"TopiOCQA, short references that score 0 on gold: {missed_in_gold(passages):.0%}")


if __name__ == "__main__":
    main()
