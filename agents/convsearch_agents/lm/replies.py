"""Reads a model's reply, for the endpoint agent, local models, the pipeline and the user."""

import re
from typing import Literal, Self

from convsearch_agents.lm.action_parsing import parse_action
from convsearch_env import Action, State
from convsearch_env.markup import REASONING_TAGS, encodable, escape
from convsearch_env.model_calls import Component, Failure, ModelCall, record_model_call

FinishReason = Literal["stop", "length", "content_filter", "tool_calls"]

_TAG_NAME = f"(?:{'|'.join(REASONING_TAGS)})"
_REASONING_TAG = re.compile(rf"<(/?){_TAG_NAME}\s*>", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</\w+\s*>|/>")
# The layout in which reasoning models' own templates write reasoning, and drop it from history.
_REASONING_PREFIX = re.compile(r"\A<think>\n[^<]*\n</think>\n\n")
# Keeps an action with its reasoning within the environment's limit.
_MAX_REASONING_CHARACTERS = 500_000
_FAILURE_BY_FINISH_REASON: dict[FinishReason, Failure] = {
    "length": "max_tokens",
    "content_filter": "content_filter",
    "tool_calls": "tool_call",
}


class Reply(str):
    """The content of an assistant message, with how it ended. It is a `str`, as `ChatModel` needs.

    Attributes:
        reasoning: Reasoning that the server returned apart from the content.
        is_reasoning_tagged: Whether any reasoning in the content is known to have its opening tag.
            A server's chat template may have put that tag in the prompt.
    """

    reasoning: str
    finish_reason: FinishReason
    is_reasoning_tagged: bool

    def __new__(
        cls,
        content: str,
        reasoning: str = "",
        finish_reason: FinishReason = "stop",
        is_reasoning_tagged: bool = False,
    ) -> Self:
        reply = super().__new__(cls, content)
        reply.reasoning, reply.finish_reason = reasoning, finish_reason
        reply.is_reasoning_tagged = is_reasoning_tagged
        return reply


def split_reasoning(content: str) -> tuple[str, str]:
    """Return the text after the last reasoning block, and the reasoning, unclosed blocks included.

    >>> split_reasoning("opened by the prompt</think> Oslo <think>or")
    ('Oslo', 'opened by the prompt\\nor')
    """
    parts = _REASONING_TAG.split(content)
    segments, slashes = parts[::2], parts[1::2]
    text_index = max((index + 1 for index, slash in enumerate(slashes) if slash), default=0)
    text = segments.pop(text_index).strip()
    return text, "\n".join(filter(None, map(str.strip, segments)))


def read_text(output: str, component: Component) -> ModelCall:
    """Read a reply that is expected to be plain text. Use its `text` only without a `failure`."""
    reply = output if isinstance(output, Reply) else Reply(output)
    text, inline_reasoning = split_reasoning(encodable(reply))
    reasoning = "\n".join(filter(None, [encodable(reply.reasoning).strip(), inline_reasoning]))
    failure = _FAILURE_BY_FINISH_REASON.get(reply.finish_reason)
    if failure == "max_tokens" and text and reply.is_reasoning_tagged and not reasoning:
        # The model did not reason, so max_tokens has only capped the length of its reply.
        failure = None
    elif failure is None and not text:
        failure = "reasoning_only" if reasoning else "empty"
    return ModelCall(component, text, reasoning, failure)


def read_action(reply: Reply, state: State) -> Action | str:
    """Return what the environment gets for an agent's reply, and record an unusable one."""
    content, reasoning = str(reply), reply.reasoning.strip()
    if reply.finish_reason == "stop" and not content.strip():
        # A reasoning parser that does not match the model puts the whole reply in `reasoning`.
        # An action that more text follows is one that the model only considered.
        text, _ = split_reasoning(reasoning)
        if parse_action(text, state) and text.endswith(">") and len(_CLOSING_TAG.findall(text)) < 2:
            content, reasoning = reasoning, ""
    if not parse_action(content, state):
        call = read_text(Reply(content, reasoning, reply.finish_reason), "agent")
        if call.failure:
            record_model_call(state.turn_id, call)
        if reply.finish_reason == "length":
            return Action.forfeit()
    if not reasoning:
        return content
    return f"<think>\n{escape(reasoning[:_MAX_REASONING_CHARACTERS])}\n</think>\n\n{content}"


def remove_reasoning_prefix(action: str) -> str:
    """Undo the prefix that `read_action` adds: servers expect no reasoning in the history."""
    return _REASONING_PREFIX.sub("", action)
