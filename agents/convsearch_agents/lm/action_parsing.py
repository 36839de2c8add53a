"""Parses a model's text as the environment would, from a `State` alone."""

from functools import lru_cache

from convsearch_env import Action, ActionKind, State
from convsearch_env.parsing import Parser


def parse_action(text: Action | str, state: State) -> Action | None:
    """The action that the environment would read, or None if there is none."""
    if isinstance(text, Action):
        return text
    parsed = _build_parser(state.actions, state.actions_without_text).parse(text)
    return Action(*parsed[:2]) if parsed else None


@lru_cache(maxsize=16)
def _build_parser(actions: tuple[str, ...], actions_without_text: tuple[str, ...]) -> Parser:
    # The parser reads only a kind's name and whether it has an argument.
    with_text = ActionKind("with_text", "", "reply")
    without_text = ActionKind("without_text", "", "reply", argument=None)
    return Parser(
        {name: without_text if name in actions_without_text else with_text for name in actions}
    )
