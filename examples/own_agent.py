"""Scores an agent of your own on the synthetic data, which needs no files.

Run it with `python examples/own_agent.py`. To set it beside a baseline, from the project's root:

    convsearch bench --agent question --agent examples.own_agent:RecentTurnsAgent,exchanges=2
"""

from collections.abc import Sequence

from convsearch_agents.sentences import best_sentence
from convsearch_env import Action, State, evaluate


class RecentTurnsAgent:
    """Searches with the latest questions, then answers with the sentence that fits them best."""

    def __init__(self, exchanges: int = 1) -> None:
        self.exchanges = exchanges

    def act(self, states: Sequence[State]) -> list[Action]:
        return [self.next_action(state) for state in states]

    def next_action(self, state: State) -> Action:
        if not state.searches:
            earlier = [each.question for each in reversed(state.history)][: self.exchanges]
            return Action.search(" ".join([state.question, *earlier]))
        sentence = best_sentence(state.searches[-1])
        return Action.answer(sentence) if sentence else Action.noanswer()


if __name__ == "__main__":
    scores = evaluate(RecentTurnsAgent(), "ConvSearch-Synthetic-v0", split="test[:50]")
    for name in ("F1", "nDCG@3", "action_accuracy", "return"):
        print(f"{name}: {scores[name]:.3f}")
    print(*scores.notes, sep="\n")
