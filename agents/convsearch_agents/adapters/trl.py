"""The environment for TRL's `GRPOTrainer`: a data set, a `rollout_func` and reward functions."""

from collections.abc import Callable, Sequence
from typing import Any

from convsearch_env import Driver, OptionError
from convsearch_env.extras import needs_extra

with needs_extra("trl"):
    import torch
    from datasets import Dataset
    from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
    from trl import GRPOTrainer

    from convsearch_agents.adapters.engines import stop_strings
    from convsearch_agents.adapters.trl_vllm import VLLMGenerator
    from convsearch_agents.lm.framing import Framing
    from convsearch_agents.lm.generation import Generator
    from convsearch_agents.lm.network import Network
    from convsearch_agents.lm.rollouts import Rollout, require_single_turns, roll_out
    from convsearch_agents.lm.sampling import Sampler

# The local sampler has none of these. vLLM has, but TRL's importance ratio would then need each
# token's candidates, which a rollout_func has no way to return.
_WHOLE_DISTRIBUTION = {
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "generation_kwargs": {},
    "vllm_structured_outputs_regex": None,
}


class TRLAdapter:
    """`GRPOTrainer(model, args=args, **TRLAdapter(driver, framing).arguments())`.

    The prompts of the data set are turns' ids, which only `rollout_func` reads. Lengths are the
    `framing`'s, whatever `max_completion_length` says.

    Args:
        driver: Made with `episode="turn"`.
        generator: Makes the `Generator` of each batch from the trainer. By default that is TRL's
            vLLM with `use_vllm`, and else the trainer's own model.
        eval_driver: Has the turns of TRL's evaluation.
    """

    def __init__(
        self,
        driver: Driver,
        framing: Framing,
        generator: Callable[[GRPOTrainer], Generator] | None = None,
        *,
        eval_driver: Driver | None = None,
    ) -> None:
        self._driver, self._eval_driver = driver, eval_driver
        self._framing, self._generator = framing, generator
        self._terms = list(driver.rules.reward.terms)
        for each in filter(None, (driver, eval_driver)):
            require_single_turns(each)
            if set(each.rules.reward.terms) != set(self._terms):
                raise OptionError(
                    "TRL has one list of reward functions. Give both drivers the same reward."
                )

    def arguments(self) -> dict[str, Any]:
        return {
            "train_dataset": _turns_of(self._driver),
            "eval_dataset": self._eval_driver and _turns_of(self._eval_driver),
            "processing_class": self._framing.tokenizer,
            "rollout_func": self.rollout_func,
            "reward_funcs": [_reward_function(name) for name in self._terms],
        }

    def rollout_func(self, prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        """TRL has repeated each prompt for its group already."""
        self._check(trainer.args)
        training = trainer.model.training
        # Splits may use the same ids, so the mode decides, as it does for TRL's own logs.
        driver = self._driver if training else self._eval_driver or self._driver
        trainer.model.eval()
        try:
            rollouts = self._roll_out(trainer, driver, prompts)
        finally:
            trainer.model.train(training)
        cut = [(rollout, rollout.opening_length) for rollout in rollouts]
        return {
            "prompt_ids": [rollout.ids[:start] for rollout, start in cut],
            "completion_ids": [rollout.ids[start:] for rollout, start in cut],
            "logprobs": [rollout.log_probs[start:] for rollout, start in cut],
            "env_mask": [list(map(int, rollout.mask[start:])) for rollout, start in cut],
            "term_rewards": [dict(rollout.result.rewards) for rollout in rollouts],
        }

    def _check(self, settings: Any) -> None:
        if settings.mask_truncated_completions:
            raise OptionError(
                "A turn ends with a tag, so TRL would take every one for truncated and learn "
                "nothing. Leave out mask_truncated_completions."
            )
        if settings.chat_template_kwargs not in (None, {}, self._framing.template_arguments):
            raise OptionError(
                "The Framing applies the chat template, and would ignore chat_template_kwargs. "
                "Give them to it as template_arguments."
            )
        for name, neutral in _WHOLE_DISTRIBUTION.items():
            if self._generator is None and getattr(settings, name) not in (None, neutral):
                raise OptionError(
                    f"Rollouts come from the model's whole distribution, and cannot use {name}. "
                    "Leave it out, or give TRLAdapter a generator of your own."
                )

    def _roll_out(self, trainer: Any, driver: Driver, turn_ids: Sequence[str]) -> list[Rollout]:
        turns = [(driver, turn_id) for turn_id in turn_ids]
        if self._generator or not trainer.use_vllm:
            return roll_out((self._generator or _local_generator)(trainer), self._framing, turns)
        generator = VLLMGenerator(trainer.vllm_generation, stop_strings(driver))
        rollouts = roll_out(generator, self._framing, turns)
        generator.finish()
        return rollouts


def _local_generator(trainer: Any) -> Generator:
    """Samples from the trainer's own model, with a seed from torch's, which TRL saves."""
    if trainer.is_fsdp_enabled or is_deepspeed_zero3_enabled():
        raise OptionError(
            "Processes that share a sharded model would wait for each other for ever, since their "
            "turns differ in length. With FSDP or ZeRO-3, set use_vllm=True."
        )
    network = Network(trainer.accelerator.unwrap_model(trainer.model))
    return Sampler(network, trainer.args.temperature, int(torch.randint(2**31, ())))


def _turns_of(driver: Driver) -> Dataset:
    return Dataset.from_dict({"prompt": list(driver.episode_ids)})


def _reward_function(name: str) -> Callable[..., list[float]]:
    def reward(term_rewards: Sequence[dict[str, float]], **_: Any) -> list[float]:
        return [rewards[name] for rewards in term_rewards]

    # TRL logs each function under its name.
    reward.__name__ = name
    return reward
