"""Detects a server that truncates a chat to its context limit and still replies with status 200."""

from collections.abc import Callable, Sequence

from convsearch_agents.lm.responses import ChatResponse
from convsearch_env.prompts import Message

_PADDING_WORD_COUNT = 8
_PADDING = "one two " * (_PADDING_WORD_COUNT // 2)
# No context limit is smaller. A lower count is a placeholder, or omits cached tokens.
_MIN_CONTEXT_TOKENS = 256
_MAX_BYTES_PER_TOKEN = 8
# A chat this much smaller than one that fitted is assumed to fit, whatever its tokens per byte.
_VERIFIED_FRACTION = 0.8


def count_words(chat: Sequence[Message]) -> int:
    return sum(len(message["content"].split()) for message in chat)


class TruncationDetector:
    """Sends a suspect chat again with padding. If `prompt_tokens` does not grow, text was dropped.

    A chat is suspect if `prompt_tokens` is implausibly low for its size. Ollama drops whole
    messages, oldest first, and may drop only a short question, so its longest chats all are.
    """

    def __init__(self) -> None:
        self._verified_bytes = 0

    def is_truncated(
        self,
        chat: Sequence[Message],
        response: ChatResponse,
        send_probe: Callable[[Sequence[Message]], ChatResponse],
    ) -> bool:
        if not all(isinstance(message["content"], str) for message in chat):
            return False
        byte_count = sum(len(message["content"].encode(errors="replace")) for message in chat)
        min_tokens = max(count_words(chat), byte_count // _MAX_BYTES_PER_TOKEN)
        if response.is_from_ollama:
            is_suspect = response.prompt_tokens > 0 and byte_count >= _MIN_CONTEXT_TOKENS
        else:
            is_suspect = _MIN_CONTEXT_TOKENS <= response.prompt_tokens < min_tokens
        if not is_suspect or byte_count <= _VERIFIED_FRACTION * self._verified_bytes:
            return False
        index = next((i for i, message in enumerate(chat) if message["role"] != "system"), 0)
        padded = Message(role=chat[index]["role"], content=_PADDING + chat[index]["content"])
        probe = send_probe([*chat[:index], padded, *chat[index + 1 :]])
        # Half of the padding, since a tokenizer may merge words.
        if 0 < probe.prompt_tokens < response.prompt_tokens + _PADDING_WORD_COUNT // 2:
            return True
        self._verified_bytes = max(self._verified_bytes, byte_count)
        return False
