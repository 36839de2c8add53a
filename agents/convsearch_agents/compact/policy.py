"""The compact policy: from states to actions, through a few choices among menus."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import torch
from msgspec import Struct

from convsearch_agents.baselines import can_search
from convsearch_agents.compact import queries, replies
from convsearch_agents.compact.dialogue import dialogue_of
from convsearch_agents.compact.lexicon import Lexicon
from convsearch_agents.compact.menu import Menu
from convsearch_agents.compact.network import Menus, Network
from convsearch_agents.compact.words import Array, Floats, Ints
from convsearch_env import Action, State

# When it does not sample, the policy writes each term's mean weight in steps of 1 / this.
_WEIGHT_STEPS = 3


class Decisions(Struct, frozen=True):
    """Sampled choices of one head: a token each, as the update sees them.

    Attributes:
        rows: The distribution in `menus` that each was drawn from.
        owners: The index of the state that each was drawn for.
    """

    menus: Menus
    rows: Ints
    choices: Ints
    log_probs: Floats
    owners: Ints


class Answer(Struct, frozen=True):
    """A span, and the form of the reply around it."""

    span: str
    form: str


# It yields menus and is sent what was chosen from each.
_Deliberation = Generator[Menu, Any, Action | Answer]


class CompactPolicy:
    """An agent that sees only `State`. `act` takes the likeliest action, and `sample` draws one.

    With `probe`, the first search of a follow-up turn is always the last exchange.
    """

    def __init__(self, network: Network, lexicon: Lexicon, probes: int = 2) -> None:
        self.network, self.lexicon, self.probes = network, lexicon, probes

    def act(self, states: Sequence[State]) -> list[Action]:
        return list(map(as_action, self.decide(states, None)[0]))

    def sample(
        self, states: Sequence[State], generator: np.random.Generator
    ) -> tuple[list[Action], list[Decisions]]:
        outcomes, decisions = self.decide(states, generator)
        return list(map(as_action, outcomes)), decisions

    def decide(
        self, states: Sequence[State], generator: np.random.Generator | None
    ) -> tuple[list[Action | Answer], list[Decisions]]:
        """Runs all deliberations in step, so that each head scores a whole batch at once."""
        # The rollouts of a group share a state until their actions differ.
        shared: dict[tuple[int, str], Any] = {}
        running = {index: self._deliberate(state, shared) for index, state in enumerate(states)}
        chosen: dict[int, Any] = dict.fromkeys(running)
        outcomes: dict[int, Action | Answer] = {}
        decisions = []
        while chosen:
            waiting: dict[str, dict[int, Menu]] = {}
            for index, choice in chosen.items():
                try:
                    menu = running[index].send(choice)
                    waiting.setdefault(menu.head, {})[index] = menu
                except StopIteration as finished:
                    outcomes[index] = finished.value
            chosen = {}
            for menus in waiting.values():
                choices, made = self._choose(menus, generator)
                chosen |= zip(menus, choices, strict=True)
                decisions.append(made)
        return [outcomes[index] for index in range(len(states))], decisions

    def _deliberate(self, state: State, shared: dict[tuple[int, str], Any]) -> _Deliberation:
        dialogue = dialogue_of(self.lexicon, state)
        probes = []
        if self.probes and "search" in state.actions and state.clarification is None:
            # One search is always left for a query of the policy's own.
            budget = state.searches_left + len(state.searches) - 1
            probes = queries.probes(dialogue, state)[: max(0, min(self.probes, budget))]
        if len(state.steps) < len(probes):
            return Action.search(probes[len(state.steps)])

        move, row = "search", 0
        if len(state.steps) > len(probes) or not can_search(state):
            if (id(state), "move") not in shared:
                shared[id(state), "move"] = replies.move_menu(dialogue, state)
            row = yield shared[id(state), "move"]
            move = replies.OTHER_MOVES[row] if row < len(replies.OTHER_MOVES) else "answer"
        if move == "search":
            if (id(state), "query") not in shared:
                shared[id(state), "query"] = queries.query_menu(dialogue, state, len(probes))
            menu, terms = shared[id(state), "query"]
            weights = (yield menu) if terms else []
            return Action.search(queries.write_query(terms, weights) or _as_asked(state))
        if move == "clarify":
            return Action.clarify(replies.clarifying_question(dialogue, state))
        if move == "noanswer":
            return Action.noanswer() if move in state.actions else Action.answer(_as_asked(state))

        sentence = replies.sentence_at(dialogue, state, row)
        first = yield replies.start_menu(sentence)
        length = 1 + (yield replies.end_menu(sentence, first))
        form = (yield replies.form_menu(sentence)) if dialogue.is_polar else 0
        first += sentence.words.start
        span = sentence.evidence.words.span(first, first + length - 1)
        return Answer(span, replies.FORMS[form])

    def _choose(
        self, menus: dict[int, Menu], generator: np.random.Generator | None
    ) -> tuple[list[Any], Decisions]:
        distinct = {menu: place for place, menu in enumerate(dict.fromkeys(menus.values()))}
        batch = Menus(list(distinct))
        places = np.array([distinct[menu] for menu in menus.values()])
        counts = np.diff(batch.first_rows)[places]
        ends = np.cumsum(counts)
        rows = np.arange(ends[-1]) + np.repeat(batch.first_rows[places] - (ends - counts), counts)
        with torch.no_grad():
            log_probs = self.network(batch).numpy()[rows]
        if generator is None:
            choices = _likeliest(batch.head, log_probs)
        else:
            choices = (log_probs + generator.gumbel(size=log_probs.shape)).argmax(axis=1)
        taken = log_probs[np.arange(len(rows)), choices]
        made = Decisions(batch, rows, choices, taken, np.repeat(list(menus), counts))
        if batch.head != "query":
            return choices.tolist(), made
        weights = queries.WEIGHTS[choices]
        if generator is None:
            weights = np.rint(_WEIGHT_STEPS * np.exp(log_probs) @ queries.WEIGHTS).astype(int)
        return [part.tolist() for part in np.split(weights, ends[:-1])], made


def _as_asked(state: State) -> str:
    """What to write where there is nothing better. An empty action would be invalid."""
    return state.question.strip() or "?"


def _likeliest(head: str, log_probs: Array) -> Ints:
    best: Ints = log_probs.argmax(axis=1)
    others = len(replies.OTHER_MOVES)
    if head != "move" or log_probs.shape[1] == others:
        return best
    # Answering is one kind of move, however its chance is spread over the sentences.
    answers = np.exp(log_probs[:, others:]).sum(axis=1) > np.exp(log_probs[:, :others]).max(axis=1)
    return np.where(answers, others + log_probs[:, others:].argmax(axis=1), best)


def as_action(outcome: Action | Answer) -> Action:
    if isinstance(outcome, Action):
        return outcome
    return Action.answer(outcome.form.format(outcome.span))
