"""Generation by the vLLM that a `GRPOTrainer` has set up, as a server or colocated."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from accelerate.utils import gather_object

from convsearch_agents.adapters.engines import Draft
from convsearch_agents.lm.generation import Completion, Request


class VLLMGenerator:
    """A `Generator` for one batch, over the trainer's `vllm_generation`.

    With a server or tensor parallelism, TRL's `generate` is a collective: all processes must call
    it equally often, though their turns differ in length. So they agree before each call, and one
    that is through stays in `finish` until all are.
    """

    def __init__(self, generation: Any, stops: Sequence[str]) -> None:
        self._generation, self._stops = generation, list(stops)
        self._is_collective = generation.mode == "server" or generation.tensor_parallel_size > 1

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        drafts = [Draft(request) for request in requests]
        while unfinished := [draft for draft in drafts if draft.room]:
            self._extend(unfinished)
        return [draft.completion for draft in drafts]

    def finish(self) -> None:
        while self._extend([]):
            pass

    def _extend(self, drafts: Sequence[Draft]) -> bool:
        """One call, unless no process has anything left to ask."""
        rooms = [draft.room for draft in drafts]
        if self._is_collective:
            rooms = gather_object(rooms)
        if not rooms:
            return False
        # A call has one limit, and a server refuses all if it takes one past the model's context.
        with self._limited_to(min(rooms)):
            prompts = [draft.context for draft in drafts]
            _, ids, log_probs, *_ = self._generation.generate(prompts, None, num_generations=1)
        for draft, tokens, ranked in zip(drafts, ids, log_probs, strict=True):
            # TRL asks for no alternatives to the sampled token, and has None for NaN.
            draft.extend(tokens, [math.nan if value is None else value for (value,) in ranked])
        return True

    @contextmanager
    def _limited_to(self, tokens: int) -> Iterator[None]:
        """TRL's `generate` takes no sampling parameters, but reads these on each call."""
        own = self._generation.generation_kwargs
        self._generation.generation_kwargs = own | {"max_tokens": tokens, "stop": self._stops}
        try:
            yield
        finally:
            self._generation.generation_kwargs = own
