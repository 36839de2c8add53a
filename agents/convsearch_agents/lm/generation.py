"""What is asked of a model, and what it gives back, wherever it runs. It needs no torch."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct


class Request(Struct, frozen=True):
    """A context to go on from, until `is_done` says so of the new ids, or there are `limit`."""

    context: Sequence[int]
    limit: int
    is_done: Callable[[Sequence[int]], bool]


class Completion(Struct):
    """The sampled ids, and their log-probabilities at the temperature of sampling."""

    ids: list[int] = []
    log_probs: list[float] = []


class Generator(Protocol):
    """All that rollouts need of a model."""

    def generate(self, requests: Sequence[Request]) -> list[Completion]: ...
