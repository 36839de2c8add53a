"""Words the compact policy's answers with a pretrained extractive reader.

The policy still searches, picks the kind of reply and says yes or no. The reader's belief in each
span, tilted by the policy's belief in each sentence, gives each word a chance of being in the
reference. The answer is the span with the best expected F1 under those chances.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from convsearch_agents.compact import replies
from convsearch_agents.compact.dialogue import dialogue_of
from convsearch_agents.compact.network import Menus
from convsearch_agents.compact.policy import Answer, CompactPolicy, as_action
from convsearch_agents.compact.words import Array, Words
from convsearch_agents.hardware import default_device, fastest_dtype
from convsearch_env import Action, State
from convsearch_env.extras import needs_extra
from convsearch_env.folders import is_offline
from convsearch_env.hub import (
    check_loaded_weights,
    check_vocabulary,
    find_random_parameters,
    loading,
    no_progress_bars,
)

DEFAULT_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
_MAX_TOKENS = 384
_MAX_QUESTION_WORDS = 40
_MAX_SPAN_WORDS = 40
_UNREAD = -30.0
# Chosen on conversations held out from TopiOCQA's training slice.
_TEMPERATURE = 1.5
_POLICY_TILT = 0.6


class Reader:
    """A Hugging Face question-answering model, on the GPU if there is one."""

    def __init__(self, model: str) -> None:
        with needs_extra("agents"):
            from transformers import AutoModelForQuestionAnswering, AutoTokenizer
        without_code: dict[str, Any] = {
            "trust_remote_code": False,
            "local_files_only": is_offline(),
        }
        with loading("reader", model), no_progress_bars():
            self._tokenizer = AutoTokenizer.from_pretrained(model, **without_code)
            loaded: Any = AutoModelForQuestionAnswering.from_pretrained(
                model,
                use_safetensors=True,
                use_kernels=False,
                output_loading_info=True,
                **without_code,
            )
        self._model, loading_info = loaded
        # With an adapter, `loading_info` omits the base model's keys.
        missing_keys = find_random_parameters(self._model)
        check_loaded_weights(model, self._model, loading_info | {"missing_keys": missing_keys})
        check_vocabulary(model, self._tokenizer)
        self._model.to(default_device(), fastest_dtype())
        self.logits = lru_cache(maxsize=20_000)(self._logits)

    def _logits(self, question: str, words: Words) -> tuple[Array, Array]:
        """How strongly an answer starts, and ends, at each word."""
        encoded = self._tokenizer(
            question,
            words.text,
            truncation="longest_first",
            max_length=_MAX_TOKENS,
            return_offsets_mapping=True,
            return_tensors="pt",
            split_special_tokens=True,
        )
        offsets = encoded.pop("offset_mapping")[0].numpy()
        with torch.inference_mode():
            output = self._model(**encoded.to(self._model.device))
        in_text = np.flatnonzero([part == 1 for part in encoded.sequence_ids()])
        word = (words.bounds[:, 0].searchsorted(offsets[in_text, 0], side="right") - 1).clip(0)
        starts, ends = np.full((2, len(words)), _UNREAD)
        np.maximum.at(starts, word, output.start_logits[0].float().cpu().numpy()[in_text])
        np.maximum.at(ends, word, output.end_logits[0].float().cpu().numpy()[in_text])
        return starts, ends


_shared_reader = lru_cache(maxsize=1)(Reader)


class ReadingPolicy:
    def __init__(self, policy: CompactPolicy, model: str = DEFAULT_MODEL) -> None:
        self._policy, self._reader = policy, _shared_reader(model)

    def act(self, states: Sequence[State]) -> list[Action]:
        outcomes = self._policy.decide(states, None)[0]
        return [
            as_action(self._reword(state, outcome) if isinstance(outcome, Answer) else outcome)
            for state, outcome in zip(states, outcomes, strict=True)
        ]

    def _reword(self, state: State, answer: Answer) -> Answer:
        if "{}" not in answer.form:
            return answer
        dialogue = dialogue_of(self._policy.lexicon, state)
        passages = [each for each in replies.passages_read(dialogue, state) if len(each.words)]
        with torch.no_grad():
            moves = self._policy.network(Menus([replies.move_menu(dialogue, state)]))[0].numpy()
        lengths = np.concatenate([np.diff(each.words.sentence_starts) for each in passages])
        tilt = _POLICY_TILT * np.repeat(moves[len(replies.OTHER_MOVES) :], lengths)
        question = " ".join(dialogue.focus.text.split()[:_MAX_QUESTION_WORDS])
        logits = [self._reader.logits(question, each.words) for each in passages]
        starts, ends = (np.concatenate(each) / _TEMPERATURE for each in zip(*logits, strict=True))

        # All passages' words are numbered through, and a span stays within one passage.
        passage = np.repeat(np.arange(len(passages)), [len(each.words) for each in passages])
        first, last = _spans(passage)
        belief = torch.from_numpy(starts[first] + tilt[first] + ends[last]).softmax(0).numpy()
        size = len(passage) + 1
        chances = np.cumsum(np.bincount(first, belief, size) - np.bincount(last + 1, belief, size))
        offsets = passage.searchsorted(np.arange(len(passages)))
        held = np.concatenate([[0], np.cumsum(chances)])
        best = np.argmax((held[last + 1] - held[first]) / (last - first + 1 + held[-1]))
        number = passage[first[best]]
        start, end = first[best] - offsets[number], last[best] - offsets[number]
        return replace(answer, span=passages[number].words.span(start, end))


def _spans(passage: Array) -> tuple[Array, Array]:
    """The first and last word of every span."""
    first = np.repeat(np.arange(len(passage)), _MAX_SPAN_WORDS)
    last = first + np.tile(np.arange(_MAX_SPAN_WORDS), len(passage))
    fits = np.append(passage, -1)[last.clip(max=len(passage))] == passage[first]
    return first[fits], last[fits]
