"""The environment as an agent loop of verl. examples/verl_agent_loop.yaml shows how to name it."""

import asyncio
from functools import lru_cache
from typing import Any
from uuid import uuid4

import msgspec

from convsearch_agents.adapters.export import ExportedTurn, check_prompt, open_turn
from convsearch_agents.lm.config import DEFAULT_ACTION_TOKENS
from convsearch_agents.training.figures import compute_turn_metrics
from convsearch_env import OptionError
from convsearch_env.extras import MissingExtraError, needs_extra

try:
    with needs_extra("verl"):
        from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
        from verl.utils.model import get_generation_config
        from verl.utils.profiler import simple_timer
        from verl.utils.rollout_trace import rollout_trace_op

        from convsearch_agents.adapters.engines import Draft, stop_strings
        from convsearch_agents.lm.framing import Framing
        from convsearch_agents.lm.generation import Completion, Request
        from convsearch_agents.lm.rollouts import LiveTurn, Rollout
except MissingExtraError as error:
    # The extra cannot hold verl itself, which pins a tensordict that has no build for our Python.
    raise MissingExtraError(f"{error} && pip install --no-deps verl==0.9.0") from error


# Not under verl's `register`, which would replace the entry with the user's options on import.
class ConvSearchAgentLoop(AgentLoopBase):  # type: ignore[misc]
    """One rollout of a row that `export_turns` wrote, within verl's prompt and response lengths.

    Args:
        action_tokens: The most that one action may take, reasoning included.
        passage_characters: Cut each passage's line to this length.
    """

    def __init__(
        self,
        *arguments: Any,
        action_tokens: int = DEFAULT_ACTION_TOKENS,
        passage_characters: int | None = None,
        **named: Any,
    ) -> None:
        super().__init__(*arguments, **named)
        if self.rollout_config.enable_rollout_routing_replay:
            raise OptionError(
                "This agent loop does not record the experts of its tokens. "
                "Turn off enable_rollout_routing_replay."
            )
        self._limits = {"action_tokens": action_tokens, "passage_characters": passage_characters}
        # Keeps the turn on one server, which has its prefix.
        self._session = uuid4().hex
        self._timings: dict[str, float] = {}
        self._server_fields: dict[str, Any] = {}

    @rollout_trace_op  # type: ignore[untyped-decorator]
    async def run(self, sampling_params: dict[str, Any], **columns: Any) -> AgentLoopOutput:
        exported = await asyncio.to_thread(open_turn, columns)
        check_prompt(exported, columns["raw_prompt"])
        # verl starts its other engines without a tokenizer, so they cannot look for strings.
        if self.rollout_config.name == "vllm":
            sampling_params = sampling_params | {"stop": stop_strings(exported.shared.driver)}
        turn, rollout = self._begin(exported), None
        while rollout is None:
            with simple_timer("generate_sequences", self._timings):
                request = turn.request
                written = await self._write(request, sampling_params) if request else Completion()
            with simple_timer("tool_calls", self._timings):
                action = turn.action(written)
                step = await asyncio.to_thread(exported.shared.step, turn.episode, action)
            rollout = turn.record(written, step)
        return self._output(rollout, bool(sampling_params.get("logprobs")))

    def _begin(self, exported: ExportedTurn) -> LiveTurn:
        """verl pads prompt and response apart, so neither can use what the other leaves free."""
        prompt_length = self.rollout_config.prompt_length
        response_length = self.rollout_config.response_length
        framing = _framing(
            self.tokenizer,
            self.config.actor_rollout_ref.model.path,
            msgspec.json.encode(dict(self.apply_chat_template_kwargs or {})),
            context=prompt_length + response_length,
            max_history=exported.max_history,
            **self._limits,
        )
        state = exported.episode.state
        opening = framing.opening(state, prompt_length)
        if len(opening) > prompt_length:
            raise OptionError(
                f"The instructions and the question of turn {state.turn_id} take {len(opening):,} "
                f"tokens. Raise data.max_prompt_length from {prompt_length:,}."
            )
        return LiveTurn(framing.within(len(opening) + response_length), exported.episode, opening)

    async def _write(self, request: Request, sampling_params: dict[str, Any]) -> Completion:
        draft = Draft(request)
        while draft.room:
            reply = await self.server_manager.generate(
                request_id=self._session,
                prompt_ids=draft.context,
                sampling_params=sampling_params | {"max_tokens": draft.room},
            )
            unasked = [] if sampling_params.get("logprobs") else [0.0] * len(reply.token_ids)
            draft.extend(reply.token_ids, reply.log_probs or unasked)
            # The trainer reads from these which versions of the weights a rollout spans.
            oldest = {k: v for k, v in self._server_fields.items() if k == "min_global_steps"}
            self._server_fields |= reply.extra_fields | oldest
        return draft.completion

    def _output(self, rollout: Rollout, with_log_probs: bool) -> AgentLoopOutput:
        start = rollout.opening_length
        metrics = compute_turn_metrics(rollout.result) | {"forfeited": float(rollout.forfeited)}
        return AgentLoopOutput(
            prompt_ids=rollout.ids[:start],
            response_ids=rollout.ids[start:],
            response_mask=list(map(int, rollout.mask[start:])),
            response_logprobs=rollout.log_probs[start:] if with_log_probs else None,
            reward_score=rollout.result.total,
            num_turns=2 * len(rollout.spans),
            metrics=self._timings,
            extra_fields=self._server_fields | {"reward_extra_info": metrics},
        )


@lru_cache(maxsize=16)
def _framing(tokenizer: Any, model: str, template_arguments: bytes, **limits: Any) -> Framing:
    """Cached, since verl makes an agent loop for each rollout."""
    ends: Any = getattr(get_generation_config(model), "eos_token_id", None)
    return Framing(
        tokenizer,
        end_ids=ends if isinstance(ends, list) else [ends],
        template_arguments=msgspec.json.decode(template_arguments),
        **limits,
    )
