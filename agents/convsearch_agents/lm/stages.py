"""The rewriters and generators of the pipeline. Each plays one step."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from convsearch_agents.lm.action_parsing import parse_action
from convsearch_agents.lm.chat import ChatModel, complete_prompts
from convsearch_agents.lm.replies import split_reasoning
from convsearch_env import Action, Agent, OptionError, State, messages
from convsearch_env.evaluation.runner import actions_of
from convsearch_env.markup import encodable, escape, one_line
from convsearch_env.model_calls import (
    Component,
    ModelCall,
    ModelCallLog,
    collect_model_calls,
    record_model_call,
)
from convsearch_env.records import UNANSWERABLE
from convsearch_env.text import tokens

_REWRITE = (
    "Rewrite the last question so that it can be understood without the conversation. "
    "Do not answer it. Write only the rewritten question."
)
_ANSWER = "Answer the question from the passages. Write only the answer, and keep it short."
_DECLINE = f"If the passages do not hold the answer, write {UNANSWERABLE}."
_LABEL = re.compile(r"\A(?:rewrite|(?:rewritten )?question|user|answer):\s*", re.IGNORECASE)
_TEXT_MAX_TOKENS = 128


class StageOutput(Struct, frozen=True):
    """The action that a stage proposes, if any, and the model call that produced it, if any."""

    action: Action | None
    call: ModelCall | None = None


class Stage(Protocol):
    def propose_actions(self, states: Sequence[State]) -> list[StageOutput]: ...


class AgentStage(Struct, frozen=True):
    """An agent as a stage. Each of its actions counts as a model call."""

    agent: Agent
    component: Component

    def propose_actions(self, states: Sequence[State]) -> list[StageOutput]:
        inner_log: ModelCallLog = {}
        with collect_model_calls(inner_log):
            outputs = actions_of(self.agent, states)
        proposals = []
        for state, output in zip(states, outputs, strict=True):
            call = ModelCall(self.component, *split_reasoning(encodable(str(output))))
            for inner in inner_log.pop(state.turn_id, []):
                if inner.component == "agent":
                    call = ModelCall(self.component, inner.text, inner.reasoning, inner.failure)
                else:
                    record_model_call(state.turn_id, inner)
            proposals.append(StageOutput(parse_action(output, state), call))
        return proposals


class FunctionRewriter(Struct, frozen=True):
    function: Callable[[State], str]

    def propose_actions(self, states: Sequence[State]) -> list[StageOutput]:
        return [StageOutput(Action.search(self._rewrite(state))) for state in states]

    def _rewrite(self, state: State) -> str:
        rewrite = self.function(state)
        if not isinstance(rewrite, str):
            raise OptionError(
                f"The rewriter gave {type(rewrite).__name__} for the turn {state.turn_id!r}. "
                "Make it return text."
            )
        return rewrite


class _Prompted(Struct, frozen=True):
    model: ChatModel
    max_tokens: int | None
    max_history: int | None
    passage_characters: int | None

    def _seen(self, state: State) -> list[str]:
        """The opening and each observation, as any other agent is shown them."""
        chat = messages(
            state, max_history=self.max_history, passage_characters=self.passage_characters
        )
        return [message["content"] for message in chat if message["role"] == "user"]

    def _complete(self, component: Component, prompts: Sequence[str]) -> list[ModelCall]:
        return complete_prompts(self.model, component, prompts, self.max_tokens, _TEXT_MAX_TOKENS)


class ModelRewriter(_Prompted, frozen=True):
    """Asks a model for the rewrite, but for a first question, which has nothing to refer to."""

    def propose_actions(self, states: Sequence[State]) -> list[StageOutput]:
        prompts = [f"{self._seen(state)[0]}\n\n{_REWRITE}" for state in states if state.history]
        rewrites = (
            StageOutput(Action.search(_question_in(call.text)), call)
            for call in self._complete("rewriter", prompts)
        )
        return [
            next(rewrites) if state.history else StageOutput(Action.search(state.question))
            for state in states
        ]


def _question_in(reply: str) -> str:
    """
    >>> _question_in('Here it is:\\n\\nQuestion: "Who wrote Sult?"\\nI replaced a pronoun.')
    'Who wrote Sult?'
    """
    lines = (line.strip() for line in reply.splitlines())
    first = _LABEL.sub("", next((line for line in lines if line and not line.endswith(":")), ""))
    return first[1:-1] if re.fullmatch(r'"[^"]*"', first) else first


class ModelGenerator(_Prompted, frozen=True):
    """Asks a model to answer from the conversation, the rewrite and the passages."""

    def propose_actions(self, states: Sequence[State]) -> list[StageOutput]:
        calls = self._complete("generator", [self._prompt(state) for state in states])
        return [
            StageOutput(_reply_action(_LABEL.sub("", call.text), state), call)
            for call, state in zip(calls, states, strict=True)
        ]

    def _prompt(self, state: State) -> str:
        opening, *passages = self._seen(state)
        if state.searches and (rewrite := state.searches[0].query) != state.question:
            opening += f"\nIn other words: {escape(one_line(rewrite))}"
        task = f"{_ANSWER} {_DECLINE}" if "noanswer" in state.actions else _ANSWER
        return "\n\n".join([*passages, opening, task])


def _reply_action(reply: str, state: State) -> Action:
    declines = "noanswer" in state.actions and tokens(reply)[:1] == tokens(UNANSWERABLE)
    return Action.noanswer() if declines else Action.answer(reply)
