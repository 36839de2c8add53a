"""The environment for SkyRL."""

from collections.abc import Mapping, Sequence
from typing import Any

from convsearch_agents.adapters.engines import build_stop_strings
from convsearch_agents.adapters.export import NAME, check_prompt, open_turn
from convsearch_agents.training.figures import compute_turn_metrics
from convsearch_env import Action, ActionKind, OptionError, messages
from convsearch_env.actions import INVALID, KINDS, kind_table
from convsearch_env.extras import needs_extra
from convsearch_env.prompts import Message
from convsearch_env.rules import EXTRA_STEPS, StepResult

with needs_extra("skyrl"):
    import skyrl_gym
    from skyrl_gym.envs.base_text_env import BaseTextEnv, BaseTextEnvStepOutput
    from skyrl_gym.envs.registration import registry

_DEFAULT_RESPONSE_TOKENS = 4096


class ConvSearchTextEnv(BaseTextEnv):  # type: ignore[misc]
    """One turn, from a row that `export_turns` wrote.

    SkyRL drops a turn that outgrows `max_input_length` without telling the environment, which
    would spare it the cost of a forfeit. So a step that leaves the turn open is charged that cost,
    and the next one pays it back. Wherever SkyRL stops, the rewards sum to the turn's return.

    Args:
        env_config: SkyRL passes it to every environment. The row has all that this one needs.
        extras: The row's other columns, and SkyRL's `max_turns`.
        opened_reasoning: The tag that the chat template has written before each action, if any.
    """

    def __init__(
        self, env_config: object, extras: Mapping[str, Any], opened_reasoning: str
    ) -> None:
        super().__init__()
        self._extras, self._opened_reasoning = extras, opened_reasoning
        self._charged = 0.0
        self._ending: StepResult | None = None

    def init(self, prompt: list[dict[str, str]]) -> tuple[list[dict[str, str]], dict[str, Any]]:
        """Opens the data here, since SkyRL constructs environments on its event loop."""
        turn = open_turn(self._extras)
        check_prompt(turn, prompt)
        self._shared, self._episode = turn.shared, turn.episode
        self.max_turns = steps = turn.episode.state.steps_left
        if (allowed := self._extras.get("max_turns", steps)) < steps:
            raise OptionError(
                f"A turn has up to {steps} actions, and generator.max_turns is {allowed}. "
                f"Set it to {steps}, or export with a lower max_searches."
            )
        return prompt, {}

    def step(self, action: str) -> BaseTextEnvStepOutput:
        """If the retriever fails this raises, and nothing has changed."""
        step = ending = self._shared.step(self._episode, self._opened_reasoning + action)
        observations: list[Message] = []
        charge = 0.0
        if step.result is None:
            ending = self._shared.step(step.episode, Action.forfeit())
            observations, charge = messages(step.episode.state)[-1:], ending.reward
        reward = step.reward + charge - self._charged
        self._episode, self._ending, self._charged = step.episode, ending, charge
        self.turns += 1
        return BaseTextEnvStepOutput(
            observations=observations,
            reward=reward,
            done=step.result is not None,
            metadata={"action": step.action},
        )

    def get_metrics(self) -> dict[str, float]:
        """Of the turn if it ended here. SkyRL logs their means."""
        if self._ending is None or (result := self._ending.result) is None:
            return {}
        return compute_turn_metrics(result) | {
            "invalid_actions": sum(step.kind == INVALID for step in self._episode.state.steps),
            "forfeited": not self._episode.over,
        }


def configure_generator(
    settings: Any, actions: Sequence[str | ActionKind] = tuple(KINDS), max_searches: int = 3
) -> None:
    """Replaces SkyRL's single-turn defaults in a `SkyRLTrainConfig`, before `validate_cfg`.

    Args:
        actions, max_searches: The arguments of the exported environment.
    """
    generator = settings.generator
    is_unsupported = {
        "batched": generator.batched,
        "step_wise_trajectories": generator.step_wise_trajectories,
        "chat_template": generator.chat_template.name_or_path is not None,
    }
    if names := [name for name, is_set in is_unsupported.items() if is_set]:
        raise OptionError(
            f"generator.{names[0]} must be unset: with it only one step's reward counts."
        )
    stop_strings = build_stop_strings(kind_table(actions))
    for parameters in (generator.sampling_params, generator.eval_sampling_params):
        parameters.stop = list(dict.fromkeys([*(parameters.stop or ()), *stop_strings]))
    if generator.max_turns == 1:
        generator.max_turns = max_searches + EXTRA_STEPS
    if generator.max_input_length == settings.trainer.max_prompt_length:
        generator.max_input_length += _DEFAULT_RESPONSE_TOKENS


def register(tokenizer: Any, template_arguments: Mapping[str, Any] | None = None) -> None:
    """Gives SkyRL the environment. Call it in the process that trains.

    Args:
        tokenizer: The policy's, or None if the policy is no language model. SkyRL sends only the
            sampled text, which does not show whether the chat template has opened the reasoning.
        template_arguments: SkyRL's `generator.chat_template_kwargs`.
    """
    opened_reasoning = ""
    if tokenizer is not None:
        # It needs jinja2, which comes with the trainer and not with skyrl-gym.
        from convsearch_agents.lm.framing import Framing

        framing = Framing(tokenizer, template_arguments=template_arguments)
        opened_reasoning = framing.opened_reasoning
    registry.pop(NAME, None)  # SkyRL refuses a name twice, as when a notebook's cell runs again
    skyrl_gym.register(NAME, ConvSearchTextEnv, {"opened_reasoning": opened_reasoning})
