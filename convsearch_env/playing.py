"""A person at the terminal: as the agent, or as the user who asks an agent."""

import random
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from convsearch_env.actions import INVALID, Action
from convsearch_env.driver import Driver
from convsearch_env.errors import OptionError
from convsearch_env.evaluation.runner import Agent, actions_of
from convsearch_env.prompts import information
from convsearch_env.records import TITLE_SEPARATOR, UNANSWERABLE, Exchange, Hit, Turn
from convsearch_env.rendering import printable
from convsearch_env.rules import Episode, StepResult, begin
from convsearch_env.users import ClarifyingQuestion

# Stands where there are no labels. With an answer, a turn goes on after a clarifying question.
UNLABELLED: list[dict[str, Any]] = [{"turns": [{"question": "?", "answers": ["?"]}]}]
_SPOKEN = {"": "(no reply)", UNANSWERABLE: "(found no answer)"}


class Terminal:
    """Shows all text as text. Asking raises EOFError when the person has had enough."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, text: str, style: str = "", label: str = "", indent: int = 0) -> None:
        line = Text.assemble((printable(label), "bold"), (printable(text), style))
        self._console.print(Padding.indent(line, indent) if indent else line)

    def ask(self, prompt: str) -> str:
        while not (line := input(prompt).strip()):
            pass
        if line.lower() in ("quit", "exit"):
            raise EOFError
        return line

    def reply(self, questions: Sequence[ClarifyingQuestion]) -> list[str]:
        """The person as the environment's `user`."""
        replies = []
        for question in questions:
            self.say(question.text, label="Agent: ")
            replies.append(self.ask("You: "))
        return replies


def play_as_agent(driver: Driver, terminal: Terminal, first: str | None, seed: int | None) -> None:
    """Plays episodes in a random order, after the one named `first`."""
    order = random.Random(seed).sample(driver.episode_ids, len(driver.episode_ids))
    if first is not None:
        order = [driver.start(first).state.episode_id, *(each for each in order if each != first)]
    usage = [f"{kind.name} {(kind.argument or '').upper()}" for kind in driver.rules.kinds.values()]
    help_line = f"Type {', '.join(map(str.strip, usage))}, or an action in tags. Also: skip, quit."
    terminal.say(help_line, "dim")
    returns: list[float] = []
    try:
        for episode_id in order:
            terminal.say(f"\nEpisode {episode_id}", "bold underline")
            for total in _episode(driver, terminal, driver.start(episode_id), help_line):
                returns.append(total)
    except EOFError, KeyboardInterrupt:
        pass
    if returns:
        terminal.say(f"\nTurns: {len(returns)}. Mean return: {sum(returns) / len(returns):.3f}.")


def _episode(
    driver: Driver, terminal: Terminal, episode: Episode, help_line: str
) -> Iterator[float]:
    shown = 0
    while not episode.over:
        state = episode.state
        if not state.steps:
            for exchange in state.history[shown:]:
                terminal.say(exchange.question, "dim", "User: ")
                terminal.say(exchange.response, "dim", "Assistant: ")
            terminal.say(state.question, "cyan", "User: ")
            shown = len(state.history) + 1
        prompt = f"[{state.searches_left} searches, {state.steps_left} steps] "
        while (action := _typed(driver, line := terminal.ask(prompt))) is None:
            if line.lower() == "skip":
                return
            terminal.say(help_line, "dim")
        (step,) = driver.step([episode], [action])
        _show_step(terminal, episode, step)
        if result := step.result:
            terminal.say(" or ".join(result.turn.actions), label="Right action: ")
            terminal.say(" | ".join(dict.fromkeys(result.turn.references)), label="Reference: ")
            terminal.say(f"{result.total:+.3f}\n", label="Return of the turn: ")
            yield result.total
        episode = step.episode


def _typed(driver: Driver, line: str) -> Action | str | None:
    """A slip of the finger is no action, and so costs no step."""
    kind, _, text = line.partition(" ")
    if line.startswith("<"):
        return line
    return Action(kind.lower(), text) if kind.lower() in driver.rules.kinds else None


def _show_step(terminal: Terminal, before: Episode, step: StepResult) -> None:
    state = step.result.state if step.result else step.episode.state
    feedback = state.steps[-1].observation
    for search in state.searches[len(before.state.searches) :]:
        feedback = feedback.removeprefix(information(search.hits)).strip()
        for rank, hit in enumerate(search.hits, 1):
            terminal.say(hit.text, label=f"{rank}. {_source(hit)} ", indent=2)
        if not search.hits:
            terminal.say("No passage matches the query.", "dim")
    if feedback:
        terminal.say(feedback, "yellow")
    terms = ", ".join(f"{name} {paid:+.3f}" for name, paid in step.rewards.items() if paid)
    style = "green" if step.reward > 0 else "red" if step.reward < 0 else "dim"
    terminal.say(f"Reward {step.reward:+.3f}" + f" ({terms})" * bool(terms), style)


def _source(hit: Hit) -> str:
    return f"{hit.title.replace(TITLE_SEPARATOR, ' > ')}:" if hit.title else ""


def ask_agent(agent: Agent, driver: Driver, terminal: Terminal) -> None:
    """Holds conversations with `agent` over the driver's corpus. Its `user` is the terminal."""
    if getattr(agent, "uses_gold", False):
        raise OptionError("That agent needs gold labels, which your questions lack. Take another.")
    terminal.say("Ask a question. Also: new (conversation), quit.", "dim")
    history: tuple[Exchange, ...] = ()
    try:
        while True:
            if (question := terminal.ask("You: ")).lower() == "new":
                history = ()
            else:
                response = _respond(agent, driver, terminal, history, question)
                history += (Exchange(question, response),)
                terminal.say(_SPOKEN.get(response, response), "cyan", "Agent: ")
    except EOFError, KeyboardInterrupt:
        pass


def _respond(
    agent: Agent, driver: Driver, terminal: Terminal, history: tuple[Exchange, ...], question: str
) -> str:
    turn = Turn(
        conversation_id="play",
        history=history,
        question=question,
        response="",
        actions=("answer",),
        answers=("?",),
    )
    episode = begin(driver.rules, turn.conversation_id, (turn,))
    while True:
        (step,) = driver.step([episode], actions_of(agent, [episode.state]))
        for search in step.episode.state.searches[len(episode.state.searches) :]:
            terminal.say(f"searched: {_counted(search.query)}", "dim", indent=2)
            for hit in search.hits:
                terminal.say(f"{_source(hit)} {hit.id}".strip(), "dim", indent=4)
        if step.action == INVALID:
            terminal.say(step.episode.state.steps[-1].observation, "dim", indent=2)
        if step.result:
            return step.result.response
        episode = step.episode


def _counted(query: str) -> str:
    """Agents repeat a word to give it weight.

    >>> _counted("Ull Ull Ull eels")
    'Ull×3 eels'
    """
    runs = ((word, len(list(repeats))) for word, repeats in groupby(query.split()))
    return " ".join(word if count == 1 else f"{word}×{count}" for word, count in runs)
