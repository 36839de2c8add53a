"""The two baselines that are handed gold labels. Every table marks them."""

from collections.abc import Mapping, Sequence

from convsearch_agents.baselines import SearchOnceAgent, can_search
from convsearch_env import Action, OptionError, State, Turn


def has_rewrites(turns: Mapping[str, Turn]) -> bool:
    return any(turn.rewrite for turn in turns.values())


class GoldRewriteAgent(SearchOnceAgent):
    """Searches with the data's rewrite. `turns` is a driver's `data.turns`."""

    uses_gold = True

    def __init__(self, turns: Mapping[str, Turn]) -> None:
        if not has_rewrites(turns):
            raise OptionError("gold-rewrite needs rewrites, and this data has none. Leave it out.")
        self._turns = turns

    def query(self, state: State) -> str:
        return self._turns[state.turn_id].rewrite or state.question


class OracleAgent:
    """Searches once with the rewrite and the reference, then gives the reference replies.

    It earns the full outcome and MIA. Its IG is what that one query finds, which is no ceiling.
    """

    uses_gold = True

    def __init__(self, turns: Mapping[str, Turn]) -> None:
        self._turns = turns

    def act(self, states: Sequence[State]) -> list[Action]:
        return [_best_action(state, self._turns[state.turn_id]) for state in states]


def _best_action(state: State, turn: Turn) -> Action:
    references = turn.answers or turn.clarifications
    if not state.steps and can_search(state):
        return Action.search(" ".join([turn.rewrite or turn.question, *references[:1]]))
    return reference_reply(state, turn)


def reference_reply(state: State, turn: Turn) -> Action:
    """The first right reply that is on offer."""
    references = turn.answers or turn.clarifications
    if state.clarification is not None:
        return Action.answer(turn.answers[0])
    kind = next((kind for kind in turn.actions if kind in state.actions), None)
    if kind is None:
        return Action.answer(references[0] if references else turn.response)
    texts = turn.clarifications if kind == "clarify" else turn.answers
    return Action(kind, texts[0] if texts else turn.response)
