"""The processes that a launcher has started for one run, and what they tell each other."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor, distributed

from convsearch_env import ConvSearchError, OptionError

# For a process that is alive but slow, as in saving a large model. A dead one shows at once.
_PATIENCE = timedelta(hours=1)
_UNSUPPORTED = {
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "a parallelism_config",
    "FSDP_OFFLOAD_PARAMS": "fsdp_offload_params",
}


class LostProcessError(ConvSearchError, RuntimeError):
    """Another process of the run has ended, or does not answer."""


class Ranks(Struct, frozen=True):
    """This process among those of its run. By default it is alone.

    All processes must call the same methods in the same order, but for `leads` and `share`.

    Attributes:
        sharded: Whether they divide the model among them, by FSDP.
    """

    index: int = 0
    count: int = 1
    sharded: bool = False

    @property
    def leads(self) -> bool:
        """Only the leader reads and writes the run's folder."""
        return self.index == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's part of them. `joined` puts the parts back in order.

        >>> [Ranks(index, 3).share("abcde") for index in range(3)]
        ['a', 'bc', 'de']
        """
        start, end = (len(items) * each // self.count for each in (self.index, self.index + 1))
        return items[start:end]

    def gathered[Value](self, value: Value) -> list[Value]:
        """Each process's value."""
        values = [value] * self.count
        if self.count > 1:
            with _messages() as group:
                distributed.all_gather_object(values, value, group)
        return values

    def joined[Item](self, items: Sequence[Item]) -> list[Item]:
        return [item for part in self.gathered(items) for item in part]

    def total[Number: (int, float)](self, number: Number) -> Number:
        return sum(self.gathered(number))

    def from_leader[Value](self, value: Value) -> Value:
        return self.gathered(value)[0]

    def wait(self) -> None:
        self.gathered(None)

    def leader_tensors(self, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """One at a time, so that a process that keeps only its shards never holds them all."""
        kinds = self.from_leader({name: (each.shape, each.dtype) for name, each in tensors.items()})
        for name, (shape, dtype) in kinds.items():
            tensor = tensors[name] if self.leads else torch.empty(shape, dtype=dtype)
            if self.count > 1:
                with _messages() as group:
                    distributed.broadcast(tensor, 0, group)
            yield name, tensor

    def leave(self) -> None:
        """Ends the cooperation for good. After an error, exit instead: the others would wait."""
        if self.count > 1:
            self.wait()
            distributed.destroy_process_group()


ALONE = Ranks()


def launched_count() -> int:
    """How many processes `torchrun` or `accelerate launch` has started."""
    count = os.environ.get("WORLD_SIZE") or "1"
    if not count.isdecimal():
        raise OptionError(f"$WORLD_SIZE is {count!r}, and no number of processes. Unset it.")
    return int(count)


def launched_ranks() -> Ranks:
    """Meets the launcher's other processes, if there are any, and takes this one's GPU."""
    if launched_count() <= 1:
        return ALONE
    from accelerate import PartialState
    from accelerate.utils import disable_fsdp_ram_efficient_loading, parse_flag_from_env

    for variable, feature in _UNSUPPORTED.items():
        if parse_flag_from_env(variable):
            raise OptionError(
                f"This trainer cannot use {feature}. Launch it without, as docs/scaling.md shows."
            )
    if missing := {"RANK", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"} - os.environ.keys():
        raise OptionError(
            f"$WORLD_SIZE asks for several processes, but ${min(missing)} is not set. "
            "Start them with torchrun or accelerate launch, or unset $WORLD_SIZE."
        )
    # With it, which is Accelerate's default, transformers loads weights in one process only.
    disable_fsdp_ram_efficient_loading()
    state = PartialState(cpu=not torch.cuda.is_available())
    _message_group()
    sharded = parse_flag_from_env("ACCELERATE_USE_FSDP")
    return Ranks(state.process_index, state.num_processes, sharded)


@cache
def _message_group() -> Any:
    """Gloo also among GPUs, since it notices a dead process, and NCCL would only wait."""
    return distributed.new_group(backend="gloo", timeout=_PATIENCE)


@contextmanager
def _messages() -> Iterator[Any]:
    try:
        yield _message_group()
    except RuntimeError as error:
        raise LostProcessError(
            "Another process of this run has stopped or does not answer. "
            "Mend what its message says, if it left one, and go on with --resume."
        ) from error
