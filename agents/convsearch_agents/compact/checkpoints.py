"""The compact policy as tensors, and back."""

from os import PathLike
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.compact.lexicon import Lexicon
from convsearch_agents.compact.network import Network
from convsearch_agents.compact.policy import CompactPolicy
from convsearch_agents.compact.reader import DEFAULT_MODEL, ReadingPolicy
from convsearch_agents.training.runs import CHECKPOINTS, RunFolder
from convsearch_env import Agent, DataError
from convsearch_env.errors import not_one_of
from convsearch_env.hub import located


def policy_tensors(policy: CompactPolicy) -> dict[str, Tensor]:
    weights = {f"network.{name}": value for name, value in policy.network.state_dict().items()}
    return {**weights, "lexicon": torch.from_numpy(policy.lexicon.table).half()}


def policy_from(tensors: dict[str, Tensor], config: CompactConfig) -> CompactPolicy:
    network = Network(config.hidden, config.seed)
    try:
        network.load_state_dict({name: tensors[f"network.{name}"] for name in network.state_dict()})
        return CompactPolicy(network, Lexicon(tensors["lexicon"].float().numpy()), config.probes)
    except (KeyError, RuntimeError) as error:
        cause = str(error).splitlines()[-1].strip().rstrip(".")
        raise DataError(
            f"The checkpoint does not fit the run's settings ({cause}). Restore its files."
        ) from None


def load_policy(folder: str | PathLike[str], checkpoint: str = "best") -> CompactPolicy:
    """The policy in a run's folder: the "best" by the held-out return, or the "last"."""
    if checkpoint not in CHECKPOINTS:
        raise not_one_of("checkpoint", checkpoint, CHECKPOINTS)
    run = RunFolder(Path(folder).expanduser())
    try:
        config = msgspec.convert(run.settings().config, CompactConfig)
    except msgspec.ValidationError as error:
        raise DataError(f"{folder} has unusable settings: {error}. Restore run.json.") from None
    return policy_from(run.load(checkpoint).tensors, config)


def load_run(
    folder: str | PathLike[str], checkpoint: str = "best", reader: bool | str = False
) -> Agent:
    """The agent for `--agent RUN_DIR`. `reader` is true for the default model, or names one."""
    policy = load_policy(folder, checkpoint)
    if not reader:
        return policy
    return ReadingPolicy(policy, DEFAULT_MODEL if reader is True else located(str(reader)))
