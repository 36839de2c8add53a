"""The static pipeline: rewrite the question, retrieve once, and answer."""

import inspect
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from convsearch_agents.baselines import QuestionAgent, can_search
from convsearch_agents.lm.backends import (
    TEMPLATE_OPTIONS,
    ModelSource,
    chat_model,
    pop_template_options,
    refuse_endpoint_options,
)
from convsearch_agents.lm.chat import ChatModel, optional_integer
from convsearch_agents.lm.rewrites import RewriteFile
from convsearch_agents.lm.stages import (
    AgentStage,
    FunctionRewriter,
    ModelGenerator,
    ModelRewriter,
    Stage,
    StageOutput,
)
from convsearch_agents.loading import import_object, make
from convsearch_env import Action, Agent, MissingDataError, OptionError, State
from convsearch_env.extras import needs_extra
from convsearch_env.model_calls import Component, FallbackMonitor

StageSource = Agent | ChatModel | str | PathLike[str]


class PipelineAgent:
    """Searches once with the rewriter's query, and replies with the generator's answer.

    Without a stage, the query is the question, and the answer is the best sentence. They also
    replace a model's unusable output, which counts in `fallback_rate`.

    Args:
        rewriter: A function of the state, a file of rewrites, or whatever `generator` can be.
        generator: An agent, a run's folder, a `ChatModel`, or "module:name" of such an object.
        rewriter_model: A model to prompt in place of `rewriter`, at `base_url` or else local.
            These names stand apart because "llama3:latest" could as well be a function.
        generator_model: The same, in place of `generator`.
        max_tokens: For a prompted model, like `max_history` and `passage_characters`.
        uses_gold: Marks the results, for rewrites that come from the labels.
        options: Those of a stage's class that is named as text, and then those of `EndpointChat`.
    """

    def __init__(
        self,
        rewriter: StageSource | Callable[[State], str] | None = None,
        generator: StageSource | None = None,
        *,
        rewriter_model: ModelSource | None = None,
        generator_model: ModelSource | None = None,
        base_url: str | None = None,
        max_tokens: int | None = None,
        max_history: int | None = None,
        passage_characters: int | None = None,
        seed: int | None = None,
        uses_gold: bool = False,
        **options: Any,
    ) -> None:
        limits = (
            optional_integer("max_tokens", max_tokens, 1),
            optional_integer("max_history", max_history, 0),
            optional_integer("passage_characters", passage_characters, 1),
        )
        _refuse_both("rewriter", rewriter, rewriter_model)
        _refuse_both("generator", generator, generator_model)
        # What serves both stages is loaded once.
        first = _load("rewriter", rewriter, options, seed)
        second = first if generator == rewriter else _load("generator", generator, options, seed)
        if rewriter_model is None and generator_model is None:
            if any(map(_is_directory, (rewriter, generator))):
                pop_template_options(options)
            refuse_endpoint_options(base_url, options)
            if rewriter is None and generator is None:
                raise OptionError(
                    "The pipeline has no stage. "
                    "Give it rewriter=, rewriter_model=, generator= or generator_model=."
                )
        if rewriter_model is not None:
            first = chat_model(rewriter_model, base_url, seed, **options)
        if generator_model is not None and generator_model == rewriter_model:
            second = first
        elif generator_model is not None:
            second = chat_model(generator_model, base_url, seed, **options)

        self._rewriter = _StageRunner(_build_stage("rewriter", first, limits), ("search",))
        self._generator = _StageRunner(
            _build_stage("generator", second, limits), ("answer", "noanswer")
        )
        prompts = (getattr(stage, "custom_instructions", None) for stage in (first, second))
        unique_prompts = list(dict.fromkeys(prompt for prompt in prompts if prompt is not None))
        self.custom_instructions = "\n\n".join(unique_prompts) if unique_prompts else None
        self.uses_gold = bool(uses_gold) or any(
            getattr(stage, "uses_gold", False) for stage in (first, second)
        )

    def act(self, states: Sequence[State]) -> list[Action]:
        rewrites = [not state.steps and can_search(state) for state in states]
        to_rewrite = [state for state, rewrite in zip(states, rewrites, strict=True) if rewrite]
        to_answer = [
            replace(state, searches_left=0)
            for state, rewrite in zip(states, rewrites, strict=True)
            if not rewrite
        ]
        searches = iter(self._rewriter.act(to_rewrite))
        replies = iter(self._generator.act(to_answer))
        return [next(searches if rewrite else replies) for rewrite in rewrites]


class _StageRunner:
    """Takes a stage's actions, and the baseline's in place of any that is not one of `kinds`."""

    def __init__(self, stage: Stage | None, kinds: tuple[str, ...]) -> None:
        self._stage, self._kinds, self._monitor = stage, kinds, FallbackMonitor()

    def act(self, states: Sequence[State]) -> list[Action]:
        outputs = [StageOutput(None)] * len(states)
        if self._stage is not None and states:
            outputs = self._stage.propose_actions(states)
        actions, calls = [], []
        for state, output in zip(states, outputs, strict=True):
            action, call = output.action, output.call
            if call and call.failure:
                action = None
            if not (action and action.kind in self._kinds and _is_valid(action, state)):
                [action] = QuestionAgent().act([state])
                call = call and replace(call, failure=call.failure or "format")
            actions.append(action)
            if call:
                calls.append((state.turn_id, call))
        self._monitor.record_calls(calls)
        return actions


def _is_directory(source: object) -> bool:
    return isinstance(source, str | PathLike) and Path(source).expanduser().is_dir()


def _is_valid(action: Action, state: State) -> bool:
    return action.kind in state.actions and (action.kind == "noanswer" or bool(action.text.strip()))


def _refuse_both(name: str, stage: object, model: object) -> None:
    if stage is not None and model is not None:
        raise OptionError(f"The pipeline has one {name}. Give {name}= or {name}_model=, not both.")


def _load(name: str, source: object, options: dict[str, Any], seed: int | None) -> object:
    """What a path or "module:name" stands for. A class takes its own out of `options`."""
    if not isinstance(source, str | PathLike):
        return source
    path = Path(source).expanduser()
    if path.is_dir():
        with needs_extra("agents"):
            from convsearch_agents.lm.local import LocalAgent
        return LocalAgent(
            str(path), **{key: options[key] for key in TEMPLATE_OPTIONS if key in options}
        )
    if path.is_file():
        if name != "rewriter":
            raise OptionError(f"{name} cannot be a file. Give rewrites as rewriter=.")
        if path.suffix == ".py":
            raise OptionError(f"Name the function or class too, as in rewriter={source}:NAME.")
        return RewriteFile(path)
    if isinstance(source, str) and ":" in source and source.rpartition(":")[2].isidentifier():
        if not isinstance(found := import_object(source), type):
            return found
        own = options.keys() & inspect.signature(found).parameters
        return make(source, found, {key: options.pop(key) for key in own}, seed)
    raise MissingDataError(
        f"There is no file or folder {path.absolute()}. Check the path given as {name}, "
        f"or give a model's name as {name}_model=."
    )


def _build_stage(
    name: Component, source: object, limits: tuple[int | None, int | None, int | None]
) -> Stage | None:
    rewrites = name == "rewriter"
    if source is None:
        return None
    if isinstance(source, Agent):
        return AgentStage(source, name)
    if isinstance(source, ChatModel):
        return (ModelRewriter if rewrites else ModelGenerator)(source, *limits)
    if rewrites and callable(source):
        _require_state_argument(source)
        return FunctionRewriter(source)
    choices = "a function, a file, an agent or a model" if rewrites else "an agent or a model"
    raise OptionError(f"{name} must be {choices}, not {type(source).__name__}.")


def _require_state_argument(rewriter: Callable[..., object]) -> None:
    try:
        inspect.signature(rewriter).bind("state")
    except TypeError as error:
        raise OptionError(
            f"Cannot call the rewriter ({error}). Give it one argument, the state, which has "
            "`question` and `history`."
        ) from None
