"""What the pipeline and the simulated user need of a language model, wherever it runs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from convsearch_agents.lm.replies import read_text
from convsearch_env import OptionError
from convsearch_env.errors import require_integer
from convsearch_env.model_calls import Component, ModelCall
from convsearch_env.prompts import Message

# The default limit of a reply with its reasoning.
REASONING_MAX_TOKENS = 4096


@runtime_checkable
class ChatModel(Protocol):
    def complete(self, chats: Sequence[Sequence[Message]], max_tokens: int) -> Sequence[str]:
        """The assistant's next message in each chat, truncated after `max_tokens`.

        A message may be a `Reply`, which also has the finish reason and separate reasoning.
        """
        ...


def optional_integer(name: str, value: object, lowest: int) -> int | None:
    return None if value is None else require_integer(name, value, lowest)


def complete_prompts(
    model: ChatModel,
    component: Component,
    prompts: Sequence[str],
    max_tokens: int | None,
    text_max_tokens: int,
) -> list[ModelCall]:
    """Send each prompt as a chat of its own, and read the replies as plain text.

    Args:
        text_max_tokens: The default of `max_tokens` for a model that is known not to reason.
    """
    if not prompts:
        return []
    if max_tokens is None:
        max_tokens = REASONING_MAX_TOKENS if getattr(model, "may_reason", True) else text_max_tokens
    # No system message, which some chat templates refuse.
    result = model.complete([[Message(role="user", content=text)] for text in prompts], max_tokens)
    outputs = list(result) if isinstance(result, Iterable) and not isinstance(result, str) else []
    if len(outputs) != len(prompts) or not all(isinstance(output, str) for output in outputs):
        raise OptionError(
            f"{type(model).__name__}.complete must return a list of {len(prompts)} strings, "
            f"one per chat, got {result!r:.100}."
        )
    return [read_text(output, component) for output in outputs]


def copy_json_object(name: str, value: object) -> dict[str, Any]:
    """Validate the option `name`, for which None is the empty object."""
    if value is None:
        return {}
    if isinstance(value, Mapping):
        try:
            return dict(json.loads(json.dumps(dict(value), allow_nan=False)))
        except TypeError, ValueError:
            pass
    raise OptionError(
        f'{name} must be a JSON object such as {{"name": false}}, got {value!r:.100}. '
        "In a shell, quote it."
    )


def merge_template_arguments(
    body: Mapping[str, Any], template_arguments: object, enable_thinking: object
) -> dict[str, Any]:
    """The chat template's variables from a request `body`, overridden by the two options."""
    if not isinstance(enable_thinking, bool | None):
        raise OptionError(f"enable_thinking must be true or false, got {enable_thinking!r}.")
    return {
        **copy_json_object("extra_body's chat_template_kwargs", body.get("chat_template_kwargs")),
        **copy_json_object("template_arguments", template_arguments),
        **({} if enable_thinking is None else {"enable_thinking": enable_thinking}),
    }


def validate_reasoning_effort(value: object) -> str | None:
    """Any name passes, since each model defines its own levels."""
    if value is None or (isinstance(value, str) and value.strip()):
        return value
    raise OptionError(f"reasoning_effort must be a name such as 'low' or 'high', got {value!r}.")
