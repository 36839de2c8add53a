"""A turn as token ids. Each piece of text is encoded once, and sampled ids stay as they are."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError
from msgspec.structs import replace

from convsearch_agents.lm.action_parsing import parse_action
from convsearch_agents.lm.config import DEFAULT_ACTION_TOKENS, DEFAULT_CONTEXT
from convsearch_agents.lm.generation import Request
from convsearch_agents.lm.terminators import find_terminators
from convsearch_env import Action, DataError, OptionError, State, messages
from convsearch_env.actions import INVALID, KINDS
from convsearch_env.errors import require_integer
from convsearch_env.markup import REASONING_TAGS
from convsearch_env.prompts import Message

# Stands for an action, to find what a chat template puts between it and the next one.
_PLACEHOLDER = "\ue000"
# Parameters of `apply_chat_template` that decide the form of its result.
_RESERVED_TEMPLATE_ARGUMENTS = frozenset(
    ["add_generation_prompt", "continue_final_message", "conversation", "messages", "tokenize"]
)
_OPEN_REASONING, _CLOSE_REASONING = "<think>", "</think>"
# Enough of a passage's line for its number and the start of its title.
_SHORTEST_PASSAGE = 16


class Framing:
    """Lays out turns for one tokenizer, within a context of `context` tokens.

    Args:
        action_tokens: The most that one action may take, reasoning included.
        max_history: Show only this many of the newest exchanges.
        passage_characters: Cut each passage's line to this length. Rewards still see all of it.
        end_ids: Tokens that end a message, besides the tokenizer's and the chat template's.
        template_arguments: For the chat template, such as `enable_thinking`.
        embedding_count: The model's vocabulary size. Text with a token beyond it is refused.
    """

    def __init__(
        self,
        tokenizer: Any,
        context: int = DEFAULT_CONTEXT,
        action_tokens: int = DEFAULT_ACTION_TOKENS,
        max_history: int | None = None,
        passage_characters: int | None = None,
        end_ids: Collection[int] = (),
        template_arguments: Mapping[str, Any] | None = None,
        embedding_count: int | None = None,
    ) -> None:
        if not tokenizer.chat_template:
            raise OptionError(
                f"{tokenizer.name_or_path} has no chat template. Take an instruction-tuned model, "
                "or put a chat_template.jinja in the model's folder."
            )
        self.tokenizer, self._max_history = tokenizer, max_history
        self._passage_characters = passage_characters
        self.template_arguments = dict(template_arguments or {})
        if reserved := _RESERVED_TEMPLATE_ARGUMENTS & self.template_arguments.keys():
            raise OptionError(
                f"template_arguments cannot set {min(reserved)!r}: it is not a template variable."
            )
        self._embedding_count = embedding_count
        self.context = require_integer("context", context, 1)
        self._action_tokens = require_integer("action_tokens", action_tokens, 1)
        question = Message(role="user", content="?")
        self._before = [question, Message(role="assistant", content=_PLACEHOLDER)]
        self._generation_prompt = self._render([question])
        self._reply_prefix, suffixes = self._find_reply_affixes()
        terminators = find_terminators(tokenizer, suffixes)
        self._end_ids = {*end_ids, tokenizer.eos_token_id, *terminators.token_ids}
        self._stop_strings = terminators.stop_strings
        # Some tokenizers have the tags as special tokens, and those must reach the parser.
        self._unspoken = {
            number
            for number, token in tokenizer.added_tokens_decoder.items()
            if (token.special or number in terminators.token_ids)
            and token.content.strip("</>") not in (*KINDS, *REASONING_TAGS)
        }
        self._may_close = lru_cache(maxsize=None)(lambda token: ">" in self.text([token]))
        reasons = self._generation_prompt.rstrip().endswith(_OPEN_REASONING)
        # Where the template ends with this tag, an action's text starts within the reasoning.
        self.opened_reasoning = _OPEN_REASONING if reasons else ""

    def _find_reply_affixes(self) -> tuple[str, list[str]]:
        """The whitespace that the template puts before a reply, and the texts that follow one."""
        prefix, suffixes = "", []
        chats = self._before, [*self._before, Message(role="user", content=_PLACEHOLDER)]
        # A template that refuses a second message can still prompt for a first.
        with suppress(OptionError):
            for chat in chats:
                before, *after = self._render(chat, False).split(_PLACEHOLDER)
                suffixes += after[:1]
                if (gap := before.removeprefix(self._generation_prompt)).isspace():
                    prefix = gap
        return prefix, suffixes

    def within(self, context: int) -> Framing:
        """The same layout in a context of another size."""
        resized = copy(self)
        resized.context = require_integer("context", context, 1)
        return resized

    def encode(self, text: str) -> list[int]:
        ids = self._tokenize(text)
        if self._embedding_count and (largest_id := max(ids, default=0)) >= self._embedding_count:
            raise DataError(
                f"The token {self.tokenizer.convert_ids_to_tokens(largest_id)!r} has id "
                f"{largest_id}, but the model has {self._embedding_count} embeddings. "
                "Save the resized embeddings with the model or adapter."
            )
        return ids

    def _tokenize(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _encode_after(self, prefix: str, text: str) -> list[int]:
        """The ids that `text` has after `prefix`. Alone, SentencePiece would prepend a space."""
        # The placeholder separates the two if a token would span their boundary.
        for context in (prefix, prefix + _PLACEHOLDER):
            context_ids, ids = self._tokenize(context), self.encode(context + text)
            if ids[: len(context_ids)] == context_ids:
                return ids[len(context_ids) :]
        return self.encode(text)

    def text(self, ids: Sequence[int]) -> str:
        """The decoded ids, without special tokens or a stop string that ends them."""
        text, stop_string = self._decode(ids), self._find_stop_string(ids)
        return text.rpartition(stop_string)[0] if stop_string else text

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode([token for token in ids if token not in self._unspoken]))

    def _find_stop_string(self, ids: Sequence[int]) -> str | None:
        """The stop string that the last token completes, if any."""
        for stop_string in self._stop_strings:
            tail = ids[-len(stop_string.encode()) - 1 :]
            if self._decode(tail).count(stop_string) > self._decode(tail[:-1]).count(stop_string):
                return stop_string
        return None

    def chat(self, chat: Sequence[Message]) -> list[int]:
        """The ids that ask for the assistant's next message."""
        return self.encode(self._render(chat))

    def _render(self, chat: Sequence[Message], add_generation_prompt: bool = True) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    chat,
                    add_generation_prompt=add_generation_prompt,
                    tokenize=False,
                    **self.template_arguments,
                )
            )
        except TemplateError as error:
            if len(chat) < 2 or chat[0]["role"] != "system":
                raise OptionError(f"The model's chat template failed: {error}") from None
        # Some templates refuse a system message.
        joined = Message(role="user", content=f"{chat[0]['content']}\n\n{chat[1]['content']}")
        return self._render([joined, *chat[2:]], add_generation_prompt)

    def opening(self, state: State, room: int | None = None) -> list[int]:
        """The instructions, the question, and as much history as fits `room` tokens in all.

        By default that is half the context.
        """
        start = replace(state, steps=())
        most = len(state.history) if self._max_history is None else self._max_history
        ids = _largest_that_fits(
            lambda exchanges: self.chat(messages(start, max_history=exchanges)),
            range(min(most, len(state.history)) + 1),
            self.context // 2 if room is None else room,
        )
        if len(ids) >= self.context:
            raise OptionError(
                f"The instructions and the question of turn {state.turn_id} take {len(ids):,} "
                f"tokens, and the context has {self.context:,}. Raise context, or shorten them."
            )
        return ids

    def observation(self, state: State, ids: Sequence[int]) -> list[int] | None:
        """What follows `ids` up to the next action, or None if the context has no room for it.

        Passages are shortened to fit, and leave half the room if another search may follow.
        """
        last = replace(state, history=(), steps=state.steps[-1:])

        def shown(characters: int) -> list[int]:
            news = messages(last, passage_characters=characters)[-1]
            suffix = self._render([*self._before, news]).partition(_PLACEHOLDER)[2]
            return self._encode_suffix(ids, suffix)

        free = self.context - len(ids)
        # Kept free for an action. All of a generous limit would crowd out history and passages.
        reserve = min(self._action_tokens, self.context // 4)
        room = (free - reserve) // (2 if state.searches_left else 1)
        longest = max(map(len, state.steps[-1].observation.split("\n")))
        longest = self._passage_characters or longest
        lengths = range(min(_SHORTEST_PASSAGE, longest), longest + 1)
        news = _largest_that_fits(shown, lengths, room)
        return news if len(news) < free else None

    def _encode_suffix(self, ids: Sequence[int], suffix: str) -> list[int]:
        """The template's text after an action, without a terminator that `ids` already end with."""
        if not suffix:
            raise OptionError("The model's chat template drops earlier assistant messages.")
        if stop_string := self._find_stop_string(ids):
            generated = stop_string + self._decode(ids).rpartition(stop_string)[2]
            suffix = suffix.removeprefix(generated if suffix.startswith(generated) else stop_string)
        suffix_ids = self._encode_after(str(self.tokenizer.decode(ids[-1:])), suffix)
        if ids[-1] in self._end_ids:
            for index, token in enumerate(suffix_ids):
                if token in self._end_ids:
                    return suffix_ids[index + 1 :]
                if self.tokenizer.decode([token]).strip():
                    break
        return suffix_ids

    def transcript(self, state: State) -> tuple[list[int], list[bool], bool]:
        """A turn that is known only as text: its ids, which are valid actions', and if all fit."""
        ids = self.opening(state)
        mask = [False] * len(ids)
        actions = [each for each in messages(state) if each["role"] == "assistant"]
        for taken, (step, action) in enumerate(zip(state.steps, actions, strict=True), 1):
            reply = self._after_prompt(action["content"]).removeprefix(self._reply_prefix)
            written = self._encode_after(self._generation_prompt, self._reply_prefix + reply)
            if len(ids) + len(written) > self.context:
                return ids, mask, False
            ids, mask = ids + written, mask + [step.kind != INVALID] * len(written)
            if step.observation:
                later = sum(each.kind == "search" for each in state.steps[taken:])
                left = state.searches_left + later
                then = replace(state, steps=state.steps[:taken], searches_left=left)
                if (news := self.observation(then, ids)) is None:
                    return ids, mask, False
                ids, mask = ids + news, mask + [False] * len(news)
        return ids, mask, True

    def _after_prompt(self, action: str) -> str:
        """Where the template opens the reasoning, an action that has none must close it."""
        if self.opened_reasoning and not (
            self.opened_reasoning in action or _CLOSE_REASONING in action
        ):
            return _CLOSE_REASONING + action
        return action.removeprefix(self.opened_reasoning)

    def has_ended(self, ids: Sequence[int]) -> bool:
        return ids[-1] in self._end_ids or self._find_stop_string(ids) is not None

    def request(self, state: State, context: Sequence[int]) -> Request:
        """Asks for one action, up to its closing tag."""

        def is_done(ids: Sequence[int]) -> bool:
            return self.has_ended(ids) or (
                self._may_close(ids[-1])
                and bool(parse_action(self.opened_reasoning + self.text(ids), state))
            )

        return Request(context, min(self._action_tokens, self.context - len(context)), is_done)

    def action(self, request: Request, ids: Sequence[int]) -> Action | str:
        """What the environment gets. An action that has run out of tokens forfeits the turn."""
        finished = ids and request.is_done(ids)
        return self.opened_reasoning + self.text(ids) if finished else Action.forfeit()


def _largest_that_fits(ids_of: Callable[[int], list[int]], sizes: range, room: int) -> list[int]:
    """The ids for the largest size that fits, or else for the smallest."""
    if len(ids := ids_of(sizes[-1])) <= room:
        return ids
    return ids_of(sizes[max(0, bisect_right(sizes, room, key=lambda size: len(ids_of(size))) - 1)])
