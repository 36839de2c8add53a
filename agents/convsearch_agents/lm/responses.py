"""Parses a chat completion in the dialects of OpenAI, vLLM, Ollama, llama.cpp and Mistral."""

import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from convsearch_agents.lm.replies import FinishReason
from convsearch_env.markup import escape

_FAILED_FINISH_REASONS = ("error", "abort", "insufficient_system_resource")
_TRUNCATED_FINISH_REASONS = ("length", "model_length", "max_tokens", "repetition")
_REASONING_BLOCK_TYPES = ("thinking", "reasoning")


class _Block(Struct):
    type: str = "text"
    text: str | None = None
    thinking: str | list[_Block] | None = None
    refusal: str | None = None


class _Message(Struct):
    content: str | list[str | _Block] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    function_call: dict[str, Any] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None


class _Body(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None
    system_fingerprint: str | None = None


class ChatResponse(Struct, frozen=True):
    """The first choice of a chat completion. `has_failed`: the server aborted generation."""

    content: str
    reasoning: str
    finish_reason: FinishReason
    has_failed: bool = False
    prompt_tokens: int = 0
    is_from_ollama: bool = False


def parse_response(text: str) -> ChatResponse | None:
    """None if `text` is no chat completion. The OpenAI client does not validate responses."""
    try:
        # msgspec's own decoder rejects unpaired surrogates, which a truncated reply can hold.
        body = msgspec.convert(json.loads(text), _Body)
    except ValueError, RecursionError:
        return None
    choice = body.choices[0]
    message = choice.message
    parts = [message.content] if isinstance(message.content, str) else message.content or []
    blocks = [_Block(text=part) if isinstance(part, str) else part for part in parts]
    reasoning_blocks = [block for block in blocks if block.type in _REASONING_BLOCK_TYPES]
    content = "".join(b.text or "" for b in blocks if b.type not in _REASONING_BLOCK_TYPES)
    reasoning = (
        message.reasoning_content
        or (message.reasoning if isinstance(message.reasoning, str) else "")
        or "\n".join(map(_get_reasoning_text, reasoning_blocks))
    )
    refusal = message.refusal or "".join(block.refusal or "" for block in blocks)
    tool_calls = message.tool_calls or message.function_call

    finish_reason: FinishReason = "stop"
    if choice.finish_reason in _TRUNCATED_FINISH_REASONS:
        finish_reason = "length"
    elif refusal or choice.finish_reason in ("content_filter", "refusal"):
        finish_reason, content = "content_filter", content.strip() or escape(refusal)
    elif tool_calls:
        # The results show the call. It is escaped, so that no argument is parsed as an action.
        description = escape(f"Tool call: {json.dumps(tool_calls, ensure_ascii=False)}")
        finish_reason, content = "tool_calls", content.strip() or description
    return ChatResponse(
        content,
        reasoning,
        finish_reason,
        choice.finish_reason in _FAILED_FINISH_REASONS,
        (body.usage.prompt_tokens or 0) if body.usage else 0,
        body.system_fingerprint == "fp_ollama",
    )


def _get_reasoning_text(block: _Block) -> str:
    if isinstance(block.thinking, list):
        return "".join(part.text or "" for part in block.thinking)
    return block.thinking or block.text or ""
