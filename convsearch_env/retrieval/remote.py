"""A retriever behind HTTP: `convsearch serve`, or Search-R1's server."""

import atexit
import hashlib
import math
import os
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from convsearch_env.data.passages import passage_of
from convsearch_env.errors import OptionError, RetrieverError, require_integer
from convsearch_env.markup import encodable
from convsearch_env.records import Hit
from convsearch_env.retrieval.base import check_search_arguments
from convsearch_env.retrieval.protocol import (
    CORPUS_DIGEST_HEADER,
    HEALTH_ROUTE,
    MAX_BYTES,
    MAX_HITS,
    ROUTE,
)
from convsearch_env.urls import find_secret_segments, redact_urls

if TYPE_CHECKING:
    import httpx2

MAX_RESPONSE_BYTES = 256 * 2**20

_QUERIES_PER_REQUEST = 256
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_QUOTED_CHARACTERS = 200
_HEADERS = {"Content-Type": "application/json"}


class _Scored(msgspec.Struct):
    document: dict[str, Any]
    score: float


class _Reply(msgspec.Struct):
    result: list[list[_Scored]]


def is_url(value: object) -> bool:
    return isinstance(value, str) and value.lower().startswith(("http://", "https://"))


class Remote:
    """Each process opens its own connections on first use.

    Args:
        url: The server's address, with or without `/retrieve`.
        timeout: Seconds of silence after which a request has failed.
        retries: Further tries after that, a lost connection or a server error.
    """

    def __init__(self, url: str, *, timeout: float = 120.0, retries: int = 3) -> None:
        _validate_url(url)
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise OptionError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        self.url = url.rstrip("/").removesuffix(ROUTE) + ROUTE
        self.identity = redact_urls(self.url)
        self._timeout, self._retries = timeout, require_integer("retries", retries, 0)

    def search(self, queries: Sequence[str], k: int = 3) -> list[list[Hit]]:
        """Up to `k` passages per query, as the server ranks them."""
        k = check_search_arguments(queries, k)
        size = max(1, min(_QUERIES_PER_REQUEST, MAX_HITS // k))
        return [
            hits for part in batched(queries, size, strict=False) for hits in self._ask(part, k)
        ]

    def fetch_corpus_digest(self) -> str | None:
        """The digest of the server's passages, or None if it sends none or cannot be reached."""
        import httpx2

        client = _get_client(os.getpid(), self.url, MAX_RESPONSE_BYTES)
        url = self.url.removesuffix(ROUTE) + HEALTH_ROUTE
        try:
            with client.stream("GET", url, timeout=self._timeout) as response:
                return response.headers.get(CORPUS_DIGEST_HEADER) or None
        except httpx2.RequestError:  # the first search retries, and then reports it
            return None

    def _ask(self, queries: Sequence[str], k: int) -> list[list[Hit]]:
        from convsearch_env.http_client import ResponseTooLargeError

        # Search-R1's server fails unless scores are asked for.
        request = {"queries": list(map(encodable, queries)), "topk": k, "return_scores": True}
        encoded = msgspec.json.encode(request)
        if len(encoded) > MAX_BYTES:
            half = len(queries) // 2
            return self._ask(queries[:half], k) + self._ask(queries[half:], k)
        try:
            body = self._post(encoded)
        except ResponseTooLargeError as error:
            if len(queries) == 1:
                raise RetrieverError(
                    f"The response of {self.identity} to one query with k={k} {error}. "
                    "Check that it is a retrieval server's address, or lower top_k."
                ) from None
            body = None
        # Outside the handler, whose traceback holds the partial response.
        if body is None:
            return [hits for query in queries for hits in self._ask([query], k)]
        try:
            found = msgspec.json.decode(body, type=_Reply).result
            if len(found) != len(queries):
                raise ValueError(f"{len(found)} lists of hits for {len(queries)} queries")
            return [list(map(_hit, hits[:k])) for hits in found]
        except ValueError as error:
            raise RetrieverError(
                f"{self.identity} gave no list of passages ({error}): {self._quote(body)}. "
                "Check that it is a retrieval server's address."
            ) from None

    def _post(self, body: bytes) -> bytes:
        import httpx2

        client = _get_client(os.getpid(), self.url, MAX_RESPONSE_BYTES)
        for attempt in range(self._retries + 1):
            if attempt:
                time.sleep(min(_FIRST_PAUSE * 4 ** (attempt - 1), _LONGEST_PAUSE))
            try:
                reply = client.post(self.url, content=body, headers=_HEADERS, timeout=self._timeout)
            except httpx2.RequestError as error:
                cause = f"{type(error).__name__}: {error}"
                continue
            if reply.is_success:
                return reply.content
            cause = f"HTTP {reply.status_code}: {self._quote(reply.content)}"
            if not (reply.is_server_error or reply.status_code == httpx2.codes.TOO_MANY_REQUESTS):
                raise RetrieverError(f"{self.identity} refused the search ({cause}).")
        raise RetrieverError(f"{self.identity} failed ({cause}). Check that the server is running.")

    def _quote(self, body: bytes) -> str:
        """The start of `body`, without the URL's secrets, which an error page may repeat."""
        text = body[: _QUOTED_CHARACTERS + len(self.url)].decode(errors="replace")
        for segment in find_secret_segments(self.url):
            text = text.replace(segment, "[key]")
        return repr(text[:_QUOTED_CHARACTERS])

    def __repr__(self) -> str:
        return f"Remote({self.identity!r})"


@lru_cache
def _get_client(_process_id: int, url: str, max_response_bytes: int) -> httpx2.Client:
    from convsearch_env.http_client import create_http_client

    client = create_http_client(url, max_response_bytes)
    atexit.register(client.close)
    return client


def _validate_url(url: str) -> None:
    """The message leaves the address out, since it may hold a secret."""
    try:
        parts = urlsplit(url if is_url(url) else "")
        # Results record the address.
        if parts.hostname and parts.port != 0 and not ({"@", "?", "#", " "} & set(url)):
            return
    except ValueError:
        pass
    raise OptionError(
        "A retrieval server's address looks like http://localhost:8000, "
        "with no user name, password or query."
    )


def _hit(scored: _Scored) -> Hit:
    document = scored.document
    if "id" not in document and "_id" not in document:
        # Search-R1's BM25 sends none.
        document["id"] = hashlib.sha256(msgspec.json.encode(document)).hexdigest()[:16]
    passage = passage_of("a hit", document)
    return Hit(passage.id, passage.title, passage.text, scored.score)
