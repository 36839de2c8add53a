"""A model behind any OpenAI-compatible endpoint, as a chat model and as an agent."""

import inspect
import math
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from convsearch_agents.lm.access import Access
from convsearch_agents.lm.chat import (
    REASONING_MAX_TOKENS,
    copy_json_object,
    merge_template_arguments,
    optional_integer,
    validate_reasoning_effort,
)
from convsearch_agents.lm.replies import Reply, read_action, remove_reasoning_prefix
from convsearch_agents.lm.responses import ChatResponse, parse_response
from convsearch_agents.lm.truncation import TruncationDetector, count_words
from convsearch_env import Action, ConvSearchError, OptionError, State, messages
from convsearch_env.errors import not_one_of, require_integer
from convsearch_env.extras import needs_extra
from convsearch_env.http_client import ResponseTooLargeError, create_http_client
from convsearch_env.markup import encodable, one_line
from convsearch_env.prompts import Message

with needs_extra("endpoint"):
    import openai

MAX_RESPONSE_BYTES = 16 * 2**20

_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_QUOTED_CHARACTERS = 300
_PROBE_MAX_TOKENS = 16
_RESERVED_BODY_FIELDS = ("model", "messages", "stream", "max_tokens", "max_completion_tokens")
# How vLLM, OpenAI and TGI refuse a max_tokens that the context or the model has no room for.
_LIMIT_TOO_LARGE = re.compile(r"maximum context length|is too large|max_model_len|max_new_tokens")
# Some servers refuse an assistant message without content.
_EMPTY_MESSAGE_PLACEHOLDER = "(no reply)"
_CHECK_ADDRESS = "Check base_url, which usually ends in /v1"


class EndpointError(ConvSearchError, RuntimeError):
    """The endpoint gave no reply. No action was taken, and the call can be made again."""


class EndpointChat:
    """A `ChatModel` that calls a server. It connects on first use in each process.

    Args:
        base_url: By default $OPENAI_BASE_URL, or else OpenAI's address.
        api_key_variable: The environment variable with the key. Without it, $OPENAI_API_KEY goes
            to the default address, and no key goes to any other.
        temperature: None leaves it to the server, as it does for `seed`.
        reasoning_effort: Sent as the request field of that name.
        template_arguments: Variables of the chat template, sent as `chat_template_kwargs`.
        enable_thinking: Sets the template argument of that name.
        extra_body: Further fields of each request.
        concurrency: The most requests at once.
        timeout: Seconds of silence after which a request has failed.
        max_retries: Further tries after a timeout, a lost connection, a rate limit or a 5xx.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        api_key_variable: str | None = None,
        temperature: float | None = 0.0,
        seed: int | None = None,
        reasoning_effort: str | None = None,
        template_arguments: Mapping[str, Any] | None = None,
        enable_thinking: bool | None = None,
        extra_body: Mapping[str, Any] | None = None,
        concurrency: int = 8,
        timeout: float = 600.0,
        max_retries: int = 3,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise OptionError(f"model must be the name that the server knows it by, not {model!r}.")
        if temperature is not None and not (_is_number(temperature) and temperature >= 0):
            raise OptionError(f"temperature must be a number of at least 0, not {temperature!r}.")
        if not (_is_number(timeout) and timeout > 0):
            raise OptionError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        self._model, self._timeout = model, timeout
        self._access = Access(base_url, api_key_variable)
        body = copy_json_object("extra_body", extra_body)
        if reserved := [name for name in _RESERVED_BODY_FIELDS if name in body]:
            raise OptionError(
                f"extra_body cannot set {reserved[0]!r}. Use the options model and max_tokens."
            )
        variables = merge_template_arguments(body, template_arguments, enable_thinking)
        fields = {
            "temperature": temperature,
            "seed": optional_integer("seed", seed, 0),
            "reasoning_effort": validate_reasoning_effort(reasoning_effort),
            **body,
            "chat_template_kwargs": variables or None,
        }
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self._truncation_detector = TruncationDetector()
        self._concurrency = require_integer("concurrency", concurrency, 1)
        self._max_retries = require_integer("max_retries", max_retries, 0)
        self._limit_field = "max_tokens"
        self._client_by_process: dict[int, openai.OpenAI] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client_by_process": {}}

    def __repr__(self) -> str:
        return f"EndpointChat({self._model!r}, {self._access.redacted_url!r})"

    def complete(self, chats: Sequence[Sequence[Message]], max_tokens: int) -> list[Reply]:
        """One reply per chat, in order. After a failure, the pending chats are cancelled."""
        client = self._client()
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            requests = [
                pool.submit(self._complete_chat, client, chat, max_tokens) for chat in chats
            ]
            wait(requests, return_when=FIRST_EXCEPTION)
        finally:
            pool.shutdown(cancel_futures=True)
        return [request.result() for request in requests]

    def _client(self) -> openai.OpenAI:
        # A forked process must not write to its parent's connections.
        process = os.getpid()
        if process not in self._client_by_process:
            self._client_by_process[process] = client = openai.OpenAI(
                base_url=self._access.url,
                api_key="unused",  # or it would take $OPENAI_API_KEY; `_headers` has the real one
                timeout=self._timeout,
                max_retries=self._max_retries,
                http_client=create_http_client(
                    self._access.url, MAX_RESPONSE_BYTES, follow_redirects=True
                ),
            )
            weakref.finalize(self, client.close)
        return self._client_by_process[process]

    def _headers(self, client: openai.OpenAI) -> dict[str, Any]:
        # The client adds the account's ids and custom headers from the OPENAI_… variables.
        ambient = () if self._access.is_default else client.default_headers
        headers = {name: openai.omit for name in ambient if name.lower() not in _PLAIN_HEADERS}
        key = self._access.key()
        return {**headers, "Authorization": f"Bearer {key}" if key else openai.omit}

    def _complete_chat(
        self, client: openai.OpenAI, chat: Sequence[Message], max_tokens: int
    ) -> Reply:
        response = self._request_completion(client, chat, max_tokens)
        if self._truncation_detector.is_truncated(
            chat, response, lambda probe: self._request_completion(client, probe, _PROBE_MAX_TOKENS)
        ):
            raise self._error(
                f"truncated a chat of {count_words(chat):,} words to its context limit: it read "
                f"only {response.prompt_tokens:,} tokens",
                "",
                "Raise the server's context length (OLLAMA_CONTEXT_LENGTH for Ollama), "
                "or lower max_history= or passage_characters=.",
            )
        content, reasoning = (
            self._access.redact_reply(encodable(text))
            for text in (response.content, response.reasoning)
        )
        return Reply(content, reasoning, response.finish_reason)

    def _request_completion(
        self, client: openai.OpenAI, chat: Sequence[Message], max_tokens: int
    ) -> ChatResponse:
        try:
            return self._parse(self._post(client, chat, max_tokens))
        except openai.APIError as error:
            if error.code == "content_filter":  # Azure filters a prompt with status 400
                return ChatResponse("", "", "content_filter")
            failure = self._explain(error)
        except ResponseTooLargeError as error:
            failure = self._error(f"sent a response that {error}", "", f"{_CHECK_ADDRESS}.")
        # Raised out here, so that it has no link to the client's error, which holds the key.
        raise failure

    def _post(self, client: openai.OpenAI, chat: Sequence[Message], max_tokens: int | None) -> str:
        # No stop strings: a closing tag inside the model's reasoning would end its reply.
        limit_field = self._limit_field
        request: dict[str, Any] = {"messages": chat, limit_field: max_tokens or openai.omit}
        try:
            response = client.chat.completions.with_raw_response.create(
                model=self._model,
                extra_headers=self._headers(client),
                extra_body=self._fields,
                **request,
            )
        except openai.APIStatusError as error:
            if max_tokens is None or error.status_code not in (400, 422):
                raise
            # OpenAI's newer models refuse the old name, and some servers ignore the new one.
            if error.code == "unsupported_parameter" and error.param == limit_field == "max_tokens":
                self._limit_field = "max_completion_tokens"
                return self._post(client, chat, max_tokens)
            # The server's own limit, which then applies, is the lower one.
            if _LIMIT_TOO_LARGE.search(error.response.text):
                return self._post(client, chat, None)
            raise
        return str(response.text)

    def _parse(self, body: str) -> ChatResponse:
        response = parse_response(body)
        if response is None:
            raise self._error("sent no chat completion", body, f"{_CHECK_ADDRESS}.")
        if response.has_failed:
            raise self._error("broke off its reply", body, "Look at the server's log.")
        return response

    def _explain(self, error: openai.APIError) -> EndpointError:
        if isinstance(error, openai.APITimeoutError):
            remedy = "Raise timeout=, or lower concurrency=."
            return self._error(f"did not reply within {self._timeout:g} seconds", "", remedy)
        if isinstance(error, openai.APIStatusError):
            status = error.status_code
            # A complaint about a key tends to show its ends.
            said = "" if status == 401 else error.response.text
            return self._error(f"replied with status {status}", said, self._remedy(status))
        remedy = "Check that the server is running, and check base_url."
        return self._error("cannot be reached", str(error.__cause__ or error), remedy)

    def _remedy(self, status: int) -> str:
        if status in (401, 403):
            return self._access.key_remedy()
        if status in (404, 405):
            return f"{_CHECK_ADDRESS}, and that the server has the model {self._model!r}."
        if status == 429:
            return "Lower concurrency=, raise max_retries=, or check the account's quota."
        if status >= 500:
            return "Look at the server's log, or raise max_retries=."
        return (
            "If the chat exceeds the context limit, lower max_history= or passage_characters=. "
            "If the model takes no temperature or seed, set that option to null."
        )

    def _error(self, cause: str, said: str, remedy: str) -> EndpointError:
        # Redaction takes time per word, and only the start is quoted.
        said = self._access.redact_error(said[: 100 * _QUOTED_CHARACTERS])
        said = one_line(said).strip()[:_QUOTED_CHARACTERS]
        quote = f" ({said})" if said else ""
        return EndpointError(f"The endpoint {self._access.redacted_url} {cause}{quote}. {remedy}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def open_endpoint(model: str, base_url: str | None, options: Mapping[str, Any]) -> EndpointChat:
    """An `EndpointChat`, with a hint for an option that it does not have."""
    known = inspect.signature(EndpointChat).parameters
    for name in options:
        if name not in known:
            raise not_one_of("option of an endpoint", name, list(known))
    return EndpointChat(model, base_url, **options)


class EndpointAgent:
    """Sends `messages(state)` to an endpoint, and acts with what the model writes.

    Args:
        max_tokens: For one action with its reasoning. If they run out first, the turn is forfeited.
        max_history: As in `messages`, like `passage_characters`.
        endpoint_options: Those of `EndpointChat`.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        max_tokens: int = REASONING_MAX_TOKENS,
        max_history: int | None = None,
        passage_characters: int | None = None,
        seed: int | None = None,
        **endpoint_options: Any,
    ) -> None:
        self._max_tokens = require_integer("max_tokens", max_tokens, 1)
        self._limits = {
            "max_history": optional_integer("max_history", max_history, 0),
            "passage_characters": optional_integer("passage_characters", passage_characters, 1),
        }
        self._chat = open_endpoint(model, base_url, {"seed": seed, **endpoint_options})

    def act(self, states: Sequence[State]) -> list[Action | str]:
        chats = [list(map(_prepare_message, messages(state, **self._limits))) for state in states]
        replies = self._chat.complete(chats, self._max_tokens)
        return [read_action(*pair) for pair in zip(replies, states, strict=True)]


def _prepare_message(message: Message) -> Message:
    if message["role"] != "assistant":
        return message
    content = remove_reasoning_prefix(message["content"])
    return Message(
        role="assistant", content=content if content.strip() else _EMPTY_MESSAGE_PLACEHOLDER
    )
