"""A language model that plays the user, and replies to clarifying questions."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from convsearch_agents.lm.backends import ModelSource, chat_model
from convsearch_agents.lm.chat import complete_prompts, optional_integer
from convsearch_env import ClarifyingQuestion, InformationGain, Turn
from convsearch_env.markup import escape, one_line
from convsearch_env.model_calls import FallbackMonitor, ModelCall
from convsearch_env.prompts import opening
from convsearch_env.retrieval import LUCENE_STOPWORDS
from convsearch_env.text import holds_in_a_row, normalise, tokens

_ROLE = "You are the user in this conversation with a search assistant."
_NO_LABELS = "Choose the meaning that fits the conversation best."
_TASK = (
    "Reply to the assistant in one short sentence that says what you mean. "
    "You do not know the answer to your own question, so never state or guess it."
)
_TEXT_MAX_TOKENS = 64
_SHORT_ANSWER_TOKENS = InformationGain().short_tokens
# Any reply may start with these, whatever the answer is.
_COMMON_WORDS = frozenset({*LUCENE_STOPWORDS, "yes", "no", "i"})


class ModelUser:
    """A `User` that knows what the turn's labels say is meant, and is never told the answer.

    A reply that is unusable or contains the answer is a fallback: the user says nothing.

    Args:
        model: A `ChatModel`, or the name of a model at `base_url` or else of a local one.
        max_tokens: The limit of a reply with its reasoning. The default suits the model.
        max_history: How many of the newest exchanges the model is shown.
        endpoint_options: Those of `EndpointChat`.
    """

    def __init__(
        self,
        model: ModelSource,
        base_url: str | None = None,
        *,
        max_tokens: int | None = None,
        max_history: int | None = None,
        seed: int | None = None,
        **endpoint_options: Any,
    ) -> None:
        self._max_tokens = optional_integer("max_tokens", max_tokens, 1)
        self._max_history = optional_integer("max_history", max_history, 0)
        self._model = chat_model(model, base_url, seed, **endpoint_options)
        self._monitor = FallbackMonitor()

    def reply(self, questions: Sequence[ClarifyingQuestion]) -> list[str | None]:
        prompts = [self._prompt(question) for question in questions]
        calls = complete_prompts(self._model, "user", prompts, self._max_tokens, _TEXT_MAX_TOKENS)
        calls = [_flag_answer_leak(c, q.turn) for c, q in zip(calls, questions, strict=True)]
        self._monitor.record_calls(zip((q.turn.id for q in questions), calls, strict=True))
        return [None if call.failure else one_line(call.text) for call in calls]

    def _prompt(self, question: ClarifyingQuestion) -> str:
        history = question.state.history
        if self._max_history is not None:
            history = history[max(0, len(history) - self._max_history) :]
        said = opening(history, question.state.question)
        asked = f"The assistant asks you: {escape(one_line(question.text))}"
        return "\n\n".join([_ROLE, said, _meaning(question.turn), asked, _TASK])


def _flag_answer_leak(call: ModelCall, turn: Turn) -> ModelCall:
    is_leak = not call.failure and reveals_answer(call.text, turn)
    return replace(call, failure="answer_leak") if is_leak else call


def _meaning(turn: Turn) -> str:
    labels = {
        "Your question in full": turn.rewrite,
        "It could be about": "; ".join(turn.readings),
        "What you mean, in your own words": turn.reply,
    }
    lines = [
        f"{name}: {escape(one_line(text))}"
        for name, text in labels.items()
        if text and not reveals_answer(text, turn)
    ]
    return "\n".join(lines) or _NO_LABELS


def reveals_answer(text: str, turn: Turn) -> bool:
    """Whether `text` holds a reference answer, or enough of the words that only it has.

    One such word is enough for a short answer, as a surname is, and half of them for a long one.
    """
    known = tokens(" ".join([turn.question, turn.rewrite or "", turn.reply or ""]))
    said = set(tokens(text))
    for answer in map(tokens, turn.answers):
        telling = set(answer) - _COMMON_WORDS
        if telling and holds_in_a_row(normalise(text), answer):
            return True
        secret = telling.difference(known)
        enough = 1 if len(answer) <= _SHORT_ANSWER_TOKENS else len(secret) / 2
        if secret and len(secret & said) >= enough:
            return True
    return False
