"""The compact recipe's hyperparameters. Each is also a flag, and a key of a config file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class CompactConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    seed: Annotated[
        int, Meta(ge=0, lt=2**32, description="of the weights, the data order and the samples")
    ] = 0
    steps: Annotated[int, Meta(ge=1, description="batches of rollouts, each with one update")] = 600
    algorithm: Annotated[Literal["grpo", "ppo"], Meta(description="what the baseline is")] = "grpo"
    turns_per_step: Annotated[int, Meta(ge=1, description="turns in a batch")] = 24
    group_size: Annotated[int, Meta(ge=2, description="rollouts of each turn")] = 8
    credit: Annotated[
        Literal["step", "trajectory"],
        Meta(description="credit a decision with what follows from it, or with the whole return"),
    ] = "step"
    later_rewards: Annotated[
        float, Meta(ge=0, le=1, description="their weight in a query's credit by step")
    ] = 0.15
    divide_by_spread: Annotated[
        bool, Meta(description="divide GRPO's advantages by the group's standard deviation")
    ] = True
    learning_rate: Annotated[float, Meta(gt=0, description="of the perceptrons, at first")] = 0.005
    pair_learning_rate: Annotated[float, Meta(ge=0, description="of the word pairs")] = 0.03
    pair_decay: Annotated[
        float, Meta(ge=0, description="how much the word pairs shrink in a pass over the data")
    ] = 1.0
    weight_decay: Annotated[float, Meta(ge=0, description="AdamW's, for the perceptrons")] = 0.01
    epochs: Annotated[int, Meta(ge=1, description="gradient steps on each batch")] = 1
    clip: Annotated[float, Meta(gt=0, description="of the probability ratio and the value")] = 0.2
    kl: Annotated[float, Meta(ge=0, description="weight of the KL from the first policy")] = 0.003
    exploration: Annotated[
        float, Meta(ge=0, description="weight, at first, of keeping every kind of move in use")
    ] = 0.1
    gae_lambda: Annotated[float, Meta(ge=0, le=1, description="PPO's, over a turn's steps")] = 0.95
    hidden: Annotated[int, Meta(ge=1, le=4096, description="width of the hidden layers")] = 64
    probes: Annotated[
        int, Meta(ge=0, le=2, description="fixed searches for titles that open a follow-up turn")
    ] = 2
    validation_share: Annotated[
        float, Meta(gt=0, lt=1, description="of each split's conversations held out, up to 40")
    ] = 0.1
    validate_every: Annotated[
        int, Meta(ge=1, description="steps between validations and checkpoints")
    ] = 100


ONLY_WITH = {
    "divide_by_spread": ("algorithm", "grpo"),
    "gae_lambda": ("algorithm", "ppo"),
    "later_rewards": ("credit", "step"),
}
