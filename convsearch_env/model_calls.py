"""Records language-model calls by turn, so that an evaluation can count and save them.

The log is a context variable: it also receives the calls of a model inside a user's own wrapper.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from msgspec import Struct

from convsearch_env.errors import ConvSearchError

Component = Literal["agent", "rewriter", "generator", "user"]
Failure = Literal[
    "max_tokens", "reasoning_only", "content_filter", "tool_call", "empty", "format", "answer_leak"
]

_FAILURE_MESSAGES: dict[Failure, str] = {
    "max_tokens": "The reply reached the token limit (finish_reason='length'). Raise max_tokens "
    "(action_tokens for a run), or limit reasoning with reasoning_effort or enable_thinking=false.",
    "reasoning_only": "The reply had reasoning (reasoning_content, reasoning or <think>) but no "
    "content. Check that the server's reasoning parser matches the model and enable_thinking.",
    "content_filter": "The model refused, or the server filtered the reply (content_filter).",
    "tool_call": "The reply was a native tool call. Disable the server's tool-call parser.",
    "empty": "The reply was empty. Check the model's chat template.",
    "format": "The reply had no action of the kind that the stage requires.",
    "answer_leak": "The reply contained the reference answer and was withheld. Use another model.",
}
# Stops a long evaluation or a training run early if a component never gives a usable output.
MAX_INITIAL_FALLBACKS = 50


class FallbackError(ConvSearchError, RuntimeError):
    """No output of a pipeline's or a simulated user's model was usable, so there is no score."""


class ModelCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """One call of a model.

    Attributes:
        component: The caller. An "agent" call is recorded only if it failed, and is no fallback.
        failure: Why the output was unusable, or None if it was used.
    """

    component: Component
    text: str = ""
    reasoning: str = ""
    failure: Failure | None = None


ModelCallLog = dict[str, list[ModelCall]]

_active_log: ContextVar[ModelCallLog | None] = ContextVar("model_call_log", default=None)


@contextmanager
def collect_model_calls(log: ModelCallLog) -> Iterator[None]:
    """Append the calls that are recorded within the block to `log`, by turn id."""
    token = _active_log.set(log)
    try:
        yield
    finally:
        _active_log.reset(token)


def record_model_call(turn_id: str, call: ModelCall) -> None:
    if (log := _active_log.get()) is not None:
        log.setdefault(turn_id, []).append(call)


class FallbackMonitor:
    """Records one component's calls, and raises if its first `MAX_INITIAL_FALLBACKS` all fail."""

    def __init__(self) -> None:
        self._has_succeeded = False
        self._initial_fallbacks: list[ModelCall] = []

    def record_calls(self, calls: Iterable[tuple[str, ModelCall]]) -> None:
        """Take one batch of (turn id, call)."""
        for turn_id, call in calls:
            record_model_call(turn_id, call)
            self._has_succeeded |= call.failure is None
            self._initial_fallbacks.append(call)
        if self._has_succeeded:
            self._initial_fallbacks.clear()
        elif len(self._initial_fallbacks) >= MAX_INITIAL_FALLBACKS:
            fallbacks, self._initial_fallbacks = self._initial_fallbacks, []
            raise _make_fallback_error(fallbacks)


def validate_model_calls(log: Mapping[str, list[ModelCall]]) -> None:
    """Raise `FallbackError` if all of the pipeline's calls, or all of the user's, failed."""
    for components in (("rewriter", "generator"), ("user",)):
        calls = [call for calls in log.values() for call in calls if call.component in components]
        failures = {call.failure for call in calls}
        # A few withheld replies show a working model. `FallbackMonitor` stops a long series.
        if None not in failures and failures - {"answer_leak"}:
            raise _make_fallback_error(calls)


def _make_fallback_error(calls: list[ModelCall]) -> FallbackError:
    components = " and the ".join(dict.fromkeys(call.component for call in calls))
    failures = Counter(call.failure for call in calls if call.failure)
    causes = " ".join(
        f"{count:,} of {len(calls):,}: {_FAILURE_MESSAGES[failure]}"
        for failure, count in failures.most_common()
    )
    return FallbackError(
        f"Every model call of the {components} gave an unusable output (fallback_rate=1). {causes}"
    )


def count_fallbacks(calls: Iterable[ModelCall]) -> dict[str, int]:
    """The denominator and numerator of `fallback_rate`, or nothing if no call counts in it."""
    failed = [call.failure is not None for call in calls if call.component != "agent"]
    return {"model_calls": len(failed), "fallbacks": sum(failed)} if failed else {}


def format_failure_counts(calls: Iterable[ModelCall]) -> str:
    """
    >>> format_failure_counts([ModelCall("user", failure="empty")] * 2 + [ModelCall("user")])
    'user: 2 empty'
    """
    counts = Counter((call.component, call.failure) for call in calls if call.failure)
    return ", ".join(
        f"{name}: {count:,} {failure}" for (name, failure), count in counts.most_common()
    )
