"""The language-model recipes and their hyperparameters. It needs no torch."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from convsearch_agents.training.hyperparameters import refuse_ignored
from convsearch_env import OptionError

DEFAULT_MODEL = "Qwen/Qwen2.5-3B-Instruct"
DEFAULT_CONTEXT = 8192
DEFAULT_ACTION_TOKENS = 512

Precision = Literal["auto", "float32", "bfloat16"]


class ModelConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What every recipe has."""

    model: Annotated[
        str, Meta(min_length=1, description="a name on the Hub, a model's folder or a run's folder")
    ] = DEFAULT_MODEL
    seed: Annotated[
        int, Meta(ge=0, lt=2**32, description="of a new adapter, the data order and the samples")
    ] = 0
    steps: Annotated[int, Meta(ge=1, description="batches of turns")] = 500
    turns_per_step: Annotated[int, Meta(ge=1, description="turns in a batch")] = 16
    lora_rank: Annotated[
        int, Meta(ge=0, description="of an adapter on every linear layer; 0 tunes all weights")
    ] = 0
    learning_rate: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="AdamW's; if none, 1e-6, or 1e-5 for sft, and 20 times that with LoRA"),
    ] = None
    warmup_steps: Annotated[int, Meta(ge=0, description="in which the rate rises from 0")] = 10
    decay_share: Annotated[
        float, Meta(ge=0, le=1, description="the last share of steps, in which the rate falls to 0")
    ] = 0.0
    weight_decay: Annotated[float, Meta(ge=0, description="AdamW's")] = 0.0
    max_gradient_norm: Annotated[float, Meta(gt=0, description="a longer gradient is scaled")] = 1.0
    dtype: Annotated[
        Precision, Meta(description="to compute in; auto is bfloat16 where the hardware has it")
    ] = "auto"
    micro_batch_tokens: Annotated[
        int, Meta(ge=1, description="tokens in one pass; the passes' gradients add up")
    ] = 1024
    gradient_checkpointing: Annotated[
        bool, Meta(description="compute each layer twice, in much less memory")
    ] = False
    context: Annotated[
        int, Meta(ge=1, description="tokens in a whole turn, within the model's own limit")
    ] = DEFAULT_CONTEXT
    action_tokens: Annotated[
        int, Meta(ge=1, description="tokens in one action, with its reasoning")
    ] = DEFAULT_ACTION_TOKENS
    max_history: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="newest exchanges to show; if none, all that fit"),
    ] = None
    passage_characters: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="how much of each passage to show; if none, all that fits"),
    ] = None
    template_arguments: Annotated[
        dict[str, Any],
        Meta(description='chat template variables as JSON, such as {"enable_thinking": false}'),
    ] = {}
    validation_share: Annotated[
        float, Meta(gt=0, lt=1, description="of each split's conversations held out, up to 40")
    ] = 0.1
    validate_every: Annotated[
        int, Meta(ge=1, description="steps between validations and checkpoints")
    ] = 50
    sample_every: Annotated[int, Meta(ge=1, description="steps between episodes in the log")] = 10


class SFTConfig(ModelConfig, frozen=True, kw_only=True):
    teacher: Annotated[
        str | None,
        Meta(description="an agent to imitate, named as for bench; if none, the reference replies"),
    ] = None
    reference_replies: Annotated[
        bool, Meta(description="take only the teacher's searches, and then the reference replies")
    ] = False


class RLConfig(ModelConfig, frozen=True, kw_only=True):
    algorithm: Annotated[Literal["grpo", "ppo"], Meta(description="what the baseline is")] = "grpo"
    group_size: Annotated[int, Meta(ge=1, description="rollouts of each turn")] = 8
    temperature: Annotated[float, Meta(gt=0, description="of the rollouts")] = 1.0
    credit: Annotated[
        Literal["trajectory", "step"],
        Meta(description="credit an action with the whole return, or with the rewards from it on"),
    ] = "trajectory"
    divide_by_spread: Annotated[
        bool, Meta(description="divide GRPO's advantages by the group's standard deviation")
    ] = True
    skip_equal_groups: Annotated[
        bool, Meta(description="leave out groups without advantages, and so their KL term")
    ] = True
    epochs: Annotated[int, Meta(ge=1, description="gradient steps on each batch")] = 1
    clip: Annotated[float, Meta(gt=0, description="of the probability ratio and the value")] = 0.2
    kl: Annotated[float, Meta(ge=0, description="weight of the KL from the first policy")] = 0.001
    gae_lambda: Annotated[float, Meta(ge=0, le=1, description="PPO's, over sampled tokens")] = 1.0
    value_weight: Annotated[float, Meta(ge=0, description="of PPO's value loss")] = 0.1
    value_learning_rate: Annotated[float, Meta(gt=0, description="of PPO's value head")] = 0.01


# These move the weights by rounding at most, so a run may resume with others, as after an OOM.
ADJUSTABLE = ("micro_batch_tokens", "gradient_checkpointing", "sample_every")
_ONLY_WITH = {
    "divide_by_spread": ("algorithm", "grpo"),
    "skip_equal_groups": ("algorithm", "grpo"),
    "gae_lambda": ("algorithm", "ppo"),
    "value_weight": ("algorithm", "ppo"),
    "value_learning_rate": ("algorithm", "ppo"),
}


def check_together(config: ModelConfig) -> None:
    """Refuses values that are fine alone, but would be ignored or teach nothing."""
    if isinstance(config, SFTConfig) and config.reference_replies and not config.teacher:
        raise OptionError("reference_replies keeps a teacher's searches. Give a teacher too.")
    if not isinstance(config, RLConfig):
        return
    if config.algorithm == "grpo" and config.group_size < 2:
        raise OptionError("GRPO compares the rollouts of a group. Give group_size 2 or more.")
    refuse_ignored(config, _ONLY_WITH)


class Recipe(Struct, frozen=True):
    """A config class, with the hyperparameters and environment arguments that it changes."""

    summary: str
    config: type[ModelConfig]
    defaults: dict[str, Any] = {}
    environment: dict[str, Any] = {}


_SEARCH_AND_ANSWER = ("search", "answer")
RECIPES = {
    "convagent": Recipe("a language model with GRPO on ConvAgent's reward", RLConfig),
    "search-r1": Recipe(
        "a language model that only searches and answers, with GRPO on exact match",
        RLConfig,
        {"group_size": 5},
        {"reward": "search-r1", "actions": _SEARCH_AND_ANSWER},
    ),
    "chatr1": Recipe(
        "a language model with PPO on answer F1 and its queries' F1 against the rewrite",
        RLConfig,
        {"algorithm": "ppo", "group_size": 1, "turns_per_step": 128},
        {"reward": "chatr1", "actions": _SEARCH_AND_ANSWER, "max_searches": 2},
    ),
    "sft": Recipe(
        "a language model on the reference replies, or on a teacher's episodes",
        SFTConfig,
        {"turns_per_step": 32, "decay_share": 0.5},
    ),
}
