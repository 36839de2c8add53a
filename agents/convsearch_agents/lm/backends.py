"""Opens the chat model that an argument stands for: an object, a local model or an endpoint."""

import os
from typing import Any

from convsearch_agents.lm.chat import ChatModel
from convsearch_env import OptionError
from convsearch_env.extras import needs_extra

ModelSource = ChatModel | str | os.PathLike[str]
# The options that a local model takes as well as an endpoint.
TEMPLATE_OPTIONS = ("template_arguments", "enable_thinking", "reasoning_effort", "extra_body")


def chat_model(
    model: ModelSource,
    base_url: str | None = None,
    seed: int | None = None,
    **endpoint_options: Any,
) -> ChatModel:
    """`model` itself, the model of that name at `base_url`, or else a local one.

    Only an endpoint uses `seed`. The other options are those of `EndpointChat`.
    """
    if isinstance(model, ChatModel):
        refuse_endpoint_options(base_url, endpoint_options)
        return model
    if not isinstance(model, str | os.PathLike):
        raise OptionError(
            "A model is a name, a folder or an object with a method complete(chats, max_tokens), "
            f"not {type(model).__name__}."
        )
    if base_url is not None:
        from convsearch_agents.lm.endpoint import open_endpoint

        return open_endpoint(os.fspath(model), base_url, {"seed": seed, **endpoint_options})
    template_options = pop_template_options(endpoint_options)
    refuse_endpoint_options(base_url, endpoint_options)
    with needs_extra("agents"):
        from convsearch_agents.lm.local import LocalChat
    return LocalChat(os.fspath(model), **template_options)


def pop_template_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in TEMPLATE_OPTIONS if name in options}


def refuse_endpoint_options(base_url: str | None, options: dict[str, Any]) -> None:
    """For where there is no endpoint, so that these would be ignored."""
    if names := [*(["base_url"] if base_url is not None else []), *options]:
        raise OptionError(
            f"Cannot use {', '.join(names)} here. An endpoint's options need both base_url= and "
            "a model's name. Give those, check the spelling, or leave the option out."
        )
