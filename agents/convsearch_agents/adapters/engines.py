"""Gets actions from an inference engine, which knows stop strings but not the rules."""

from collections.abc import Mapping, Sequence

from convsearch_agents.lm.generation import Completion, Request
from convsearch_env import ActionKind, ConvSearchError, Driver


class EngineError(ConvSearchError, RuntimeError):
    """An inference engine's reply cannot be used. It is no fault of the policy's."""


def stop_strings(driver: Driver) -> list[str]:
    """The usual ends of an action. They only save tokens, as `Draft` decides where it ends.

    >>> stop_strings(Driver.make("ConvSearch-Synthetic-v0", actions=["answer", "noanswer"]))
    ['</answer>', '<noanswer>', '<noanswer/>']
    """
    return build_stop_strings(driver.rules.kinds)


def build_stop_strings(kinds: Mapping[str, ActionKind]) -> list[str]:
    stops = []
    for name, kind in kinds.items():
        stops += [f"<{name}>", f"<{name}/>"] if kind.argument is None else [f"</{name}>"]
    return stops


class Draft:
    """One action, put together from as many replies as it takes.

    An engine stops too early at a tag within the reasoning, and too late at a tag in capitals. So
    it is asked to go on from `context` while there is `room`, and what it writes past the action's
    end is dropped. The result is what the local sampler would make of the same tokens.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self.completion = Completion()
        self.room = request.limit

    @property
    def context(self) -> list[int]:
        return [*self._request.context, *self.completion.ids]

    def extend(self, ids: Sequence[int], log_probs: Sequence[float]) -> None:
        if not ids or len(ids) != len(log_probs):
            raise EngineError(
                f"The inference engine returned {len(ids)} tokens and {len(log_probs)} "
                "log-probabilities. Look in its log for an aborted request."
            )
        written = self.completion
        for token, log_prob in zip(ids, log_probs, strict=True):
            written.ids.append(token)
            written.log_probs.append(log_prob)
            self.room = 0 if self._request.is_done(written.ids) else self.room - 1
            if not self.room:
                break
