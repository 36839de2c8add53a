"""A local transformers model as an agent, or as the chat model of a pipeline or a user."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from convsearch_agents.lm import checkpoints, models
from convsearch_agents.lm.chat import (
    REASONING_MAX_TOKENS,
    copy_json_object,
    merge_template_arguments,
    validate_reasoning_effort,
)
from convsearch_agents.lm.config import DEFAULT_MODEL, RECIPES, ModelConfig, Precision
from convsearch_agents.lm.framing import Framing
from convsearch_agents.lm.generation import Generator, Request
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.replies import Reply, read_action
from convsearch_agents.lm.sampling import Sampler
from convsearch_agents.training.hyperparameters import checked
from convsearch_agents.training.runs import CHECKPOINTS, RUN_FILE, RunFolder
from convsearch_env import Action, OptionError, State
from convsearch_env.errors import not_one_of, require_integer
from convsearch_env.hub import located
from convsearch_env.prompts import Message

_RESERVED_TEMPLATE_ARGUMENTS = ("conversation", "messages", "add_generation_prompt", "tokenize")


class GeneratingAgent:
    """Acts through any `Generator`. `instructions` take the place of the environment's."""

    def __init__(
        self, generator: Generator, framing: Framing, instructions: str | None = None
    ) -> None:
        self._generator, self._framing = generator, framing
        self.custom_instructions = instructions

    def act(self, states: Sequence[State]) -> list[Action | str]:
        framing, requests = self._framing, {}
        for row, state in enumerate(states):
            if self.custom_instructions is not None:
                state = replace(state, instructions=self.custom_instructions)
            ids, _, fits = framing.transcript(state)
            if fits:
                requests[row] = framing.request(state, ids)
        actions: list[Action | str] = [Action.forfeit()] * len(states)
        completions = self._generator.generate(list(requests.values()))
        for (row, request), completion in zip(requests.items(), completions, strict=True):
            actions[row] = read_action(_decode_reply(framing, request, completion.ids), states[row])
        return actions


class LocalAgent(GeneratingAgent):
    """A prompted or trained model: a name on the Hub, a model's folder or a run's folder.

    Args:
        checkpoint: Of a run: the "best" by the held-out return, or the "last".
        own_prompt: Show a run the instructions that it was trained with, whatever the
            environment's are.
        context, action_tokens, max_history, passage_characters: By default a run's own.
        template_arguments: Variables of the chat template. They override a run's own.
        enable_thinking, reasoning_effort: Set the template arguments of these names.
        extra_body: As for an endpoint, but only with the field `chat_template_kwargs`.
    """

    def __init__(
        self,
        model: str | PathLike[str] = DEFAULT_MODEL,
        *,
        temperature: float = 0.0,
        seed: int = 0,
        checkpoint: str = "best",
        own_prompt: bool = True,
        dtype: Precision = "auto",
        context: int | None = None,
        action_tokens: int | None = None,
        max_history: int | None = None,
        passage_characters: int | None = None,
        template_arguments: Mapping[str, Any] | None = None,
        enable_thinking: bool | None = None,
        reasoning_effort: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        if checkpoint not in CHECKPOINTS:
            raise not_one_of("checkpoint", checkpoint, CHECKPOINTS)
        name = located(model)
        run = RunFolder(Path(name))
        settings = run.settings() if Path(name, RUN_FILE).exists() else None
        if settings and settings.recipe not in RECIPES:
            raise OptionError(
                f"{name} is a {settings.recipe} run, and holds no language model. "
                "Give it as an agent of its own."
            )
        if checkpoint == "last" and not settings:
            raise OptionError(f"{name} is no run, and has one checkpoint. Leave out checkpoint=.")
        if not isinstance(own_prompt, bool):
            raise not_one_of("own_prompt", own_prompt, ["true", "false"])
        limits = {
            "context": context,
            "action_tokens": action_tokens,
            "max_history": max_history,
            "passage_characters": passage_characters,
        }
        values = {key: settings.config[key] for key in limits} if settings else {}
        values |= {key: value for key, value in limits.items() if value is not None}
        values["template_arguments"] = _build_template_arguments(
            name, template_arguments, enable_thinking, reasoning_effort, extra_body
        )
        config = checked(values, ModelConfig)
        network, framing = _load(name, dtype, config)
        if "action_tokens" not in values and _may_reason(framing):
            config = replace(config, action_tokens=REASONING_MAX_TOKENS)
            framing = models.framing_for(name, network.model, config)
        if checkpoint == "last":
            last = run.load("last", checkpoints.WEIGHT_PREFIX)
            checkpoints.restore_weights(network.model, last.tensors)
        prompts = {each["instructions"] for each in settings.environments} if settings else set()
        own = prompts.pop() if own_prompt and len(prompts) == 1 else None
        sampler = Sampler(network, temperature, require_integer("seed", seed, 0))
        super().__init__(sampler, framing, own)


class LocalChat:
    """A `ChatModel` with greedy decoding. A copy loads the model again.

    Args:
        template_arguments, enable_thinking, reasoning_effort, extra_body: As for `LocalAgent`.
    """

    def __init__(
        self,
        model: str | PathLike[str] = DEFAULT_MODEL,
        *,
        template_arguments: Mapping[str, Any] | None = None,
        enable_thinking: bool | None = None,
        reasoning_effort: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        self._name = located(model)
        self._template_arguments = _build_template_arguments(
            self._name, template_arguments, enable_thinking, reasoning_effort, extra_body
        )

    @cached_property
    def _parts(self) -> tuple[Sampler, Framing]:
        config = ModelConfig(template_arguments=self._template_arguments)
        network, framing = _load(self._name, "auto", config)
        return Sampler(network, temperature=0), framing

    @property
    def may_reason(self) -> bool:
        return _may_reason(self._parts[1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_parts"}

    def complete(self, chats: Sequence[Sequence[Message]], max_tokens: int) -> list[Reply]:
        sampler, framing = self._parts
        requests = []
        for ids in map(framing.chat, chats):
            if len(ids) >= framing.context:
                raise OptionError(
                    f"A prompt has {len(ids):,} tokens, and the context {framing.context:,}. "
                    "Lower max_history, top_k or passage_words."
                )
            limit = min(max_tokens, framing.context - len(ids))
            requests.append(Request(ids, limit, framing.has_ended))
        return [
            _decode_reply(framing, request, completion.ids)
            for request, completion in zip(requests, sampler.generate(requests), strict=True)
        ]


def _decode_reply(framing: Framing, request: Request, ids: Sequence[int]) -> Reply:
    return Reply(
        framing.opened_reasoning + framing.text(ids),
        finish_reason="stop" if ids and request.is_done(ids) else "length",
        is_reasoning_tagged=True,
    )


def _may_reason(framing: Framing) -> bool:
    """Reasoning models' chat templates handle their reasoning, and other templates do not."""
    template = str(framing.tokenizer.chat_template)
    return "think" in template or "reasoning" in template


def _build_template_arguments(
    name: str,
    template_arguments: object,
    enable_thinking: object,
    reasoning_effort: object,
    extra_body: object,
) -> dict[str, Any]:
    """The arguments that a run in `name` was trained with, updated with the options."""
    body = copy_json_object("extra_body", extra_body)
    if unsupported := sorted(body.keys() - {"chat_template_kwargs"}):
        raise OptionError(
            f"A local model's extra_body can only set 'chat_template_kwargs', got {unsupported}."
        )
    arguments = merge_template_arguments(body, template_arguments, enable_thinking)
    if effort := validate_reasoning_effort(reasoning_effort):
        arguments["reasoning_effort"] = effort
    if reserved := [key for key in _RESERVED_TEMPLATE_ARGUMENTS if key in arguments]:
        raise OptionError(f"template_arguments cannot set {reserved[0]!r}.")
    config = RunFolder(Path(name)).settings().config if Path(name, RUN_FILE).exists() else {}
    return {**config.get("template_arguments", {}), **arguments}


def _load(name: str, precision: Precision, config: ModelConfig) -> tuple[Network, Framing]:
    dtype = models.dtype_of(precision)
    model = models.load_model(name, dtype)
    return Network(model, dtype), models.framing_for(name, model, config)
