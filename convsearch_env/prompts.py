"""All text that an agent reads: the instructions, the observations and chat messages."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypedDict

from convsearch_env.actions import ActionKind
from convsearch_env.errors import require_integer
from convsearch_env.markup import REASONING_TAGS, escape, escape_except, one_line
from convsearch_env.records import Exchange, Hit
from convsearch_env.state import Search, State, Step

DEFAULT_PROMPT = """\
You are a search assistant in a conversation. Reply to the user's latest question, which may \
depend on what was said before. You may first reason inside <think> and </think>. Then write \
exactly one of these actions, and stop:

{actions}

For each question you have at most {max_searches} searches and {max_steps} actions in all."""
EPISODE_END = "The episode is over."

MAX_OBSERVATION_CHARACTERS = 1_000_000
MAX_TOP_K = 1000
# These shares keep every observation within the limit, and lie far above real texts.
_UTTERANCE_CHARACTERS = 50_000
_HISTORY_CHARACTERS = 900_000
_NEW_HISTORY_CHARACTERS = 150_000
_PASSAGES_CHARACTERS = 300_000
_TITLE_CHARACTERS = 1000
# Text without spaces would otherwise count as one word of any length.
_CHARACTERS_PER_WORD = 32
_REMEMBERED_CHARACTERS = 2000


class Message(TypedDict):
    role: str
    content: str


def instructions(
    prompt: str, kinds: Iterable[ActionKind], max_searches: int, max_steps: int
) -> str:
    """Fills the prompt's three placeholders. Other braces are text."""
    actions = "\n".join(f"{kind.usage} {kind.instruction}" for kind in kinds)
    prompt = prompt.replace("{max_searches}", str(max_searches))
    return prompt.replace("{max_steps}", str(max_steps)).replace("{actions}", actions)


def opening(history: Sequence[Exchange], question: str) -> str:
    """The first observation of a turn."""
    if not history:
        return _question(question)
    said = _exchanges(history, _HISTORY_CHARACTERS)
    return f"Conversation so far:\n{said}\n\n{_question(question)}"


def continuation(new_history: Sequence[Exchange], question: str) -> str:
    """The reply that enters the history, any exchanges that are not played, and what comes next."""
    said = f"Assistant: {_utterance(new_history[0].response)}"
    if len(new_history) > 1:
        said += "\n" + _exchanges(new_history[1:], _NEW_HISTORY_CHARACTERS - len(said))
    return f"{said}\n\n{_question(question)}"


def _exchanges(history: Sequence[Exchange], room: int) -> str:
    """The newest exchanges that fit."""
    lines = []
    for exchange in reversed(history):
        is_short = len(exchange.question) + len(exchange.response) < _REMEMBERED_CHARACTERS
        line = _remembered_exchange(exchange) if is_short else _exchange(exchange)
        room -= len(line) + 1
        if room < 0:
            break
        lines.append(line)
    return "\n".join(reversed(lines))


def _exchange(exchange: Exchange) -> str:
    return f"User: {_utterance(exchange.question)}\nAssistant: {_utterance(exchange.response)}"


# A chat shows each exchange again on every later step of its conversation.
_remembered_exchange = lru_cache(maxsize=8192)(_exchange)


def _question(text: str) -> str:
    return f"Question: {_utterance(text)}"


def _utterance(text: str) -> str:
    return escape(one_line(text[:_UTTERANCE_CHARACTERS]))


def build_search(query: str, hits: Sequence[Hit], top_k: int, words: int) -> Search:
    """With the hits on one line each and cut to `words`. Rewards and agents see only this much."""
    room = _PASSAGES_CHARACTERS // top_k
    title_room, text_room = min(room, _TITLE_CHARACTERS), min(room, words * _CHARACTERS_PER_WORD)
    shown, truncated_ids = [], []
    for hit in hits:
        title, text = one_line(hit.title[:title_room]), one_line(hit.text[:text_room])
        is_truncated = len(hit.text) > text_room
        if len(text) > 2 * words and text.count(" ") >= words:
            tokens = text.split(None, words)
            text, is_truncated = " ".join(tokens[:words]), is_truncated or len(tokens) > words
        if is_truncated:
            truncated_ids.append(hit.id)
        shown.append(Hit(hit.id, title, text, hit.score))
    return Search(query, tuple(shown), tuple(truncated_ids))


def information(hits: Sequence[Hit]) -> str:
    """The observation after a retrieval."""
    lines = [
        f"Doc {rank} (Title: {hit.title}) {hit.text}" if hit.title else f"Doc {rank} {hit.text}"
        for rank, hit in enumerate(hits, 1)
    ]
    return _block("\n".join(lines) or "No passage matches the query.")


def tool_output(text: str) -> str:
    return _block("\n".join(map(one_line, text[:_PASSAGES_CHARACTERS].splitlines())))


def _block(text: str) -> str:
    return f"<information>\n{escape(text)}\n</information>"


def clarified_question(question: str, clarification: str, reply: str | None) -> str:
    """What the agent has to answer after its clarifying question."""
    replied = f" The user replied: {_utterance(reply)}" if reply else ""
    asked = f"You asked: {_utterance(clarification)}{replied}"
    return f"Now answer the clarified question.\n{_question(question)} ({asked})"


def invalid_action(problem: str, kinds: Iterable[ActionKind], steps_left: int) -> str:
    """The observation after an invalid action, with the kinds that are still possible."""
    choices = " or ".join(kind.usage for kind in kinds)
    advice = f" Write {choices}." if choices and steps_left else ""
    return f"Invalid action: {problem}.{advice} Steps left: {steps_left}."


def shown_action(step: Step, state: State) -> str:
    """The agent's text, in which only its own tags are markup."""
    return escape_except(step.action, (*REASONING_TAGS, *state.actions))


def messages(
    state: State, *, max_history: int | None = None, passage_characters: int | None = None
) -> list[Message]:
    """The turn as chat messages, instructions included. Within a turn it only grows at its end.

    Args:
        max_history: Show only this many of the newest exchanges.
        passage_characters: Cut each passage's line to this length.
    """
    history = state.history
    if max_history is not None:
        history = history[max(0, len(history) - require_integer("max_history", max_history, 0)) :]
    if passage_characters is not None:
        require_integer("passage_characters", passage_characters, 1)
    chat = [Message(role="system", content=state.instructions)] if state.instructions else []
    chat.append(Message(role="user", content=opening(history, state.question)))
    for step in state.steps:
        chat.append(Message(role="assistant", content=shown_action(step, state)))
        if step.observation:
            chat.append(Message(role="user", content=_cut(step.observation, passage_characters)))
    return chat


def _cut(observation: str, room: int | None) -> str:
    if room is None:
        return observation
    lines = observation.split("\n")
    return "\n".join(line[:room] if line.startswith("Doc ") else line for line in lines)
