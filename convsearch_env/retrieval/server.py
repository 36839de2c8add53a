"""Serves a retriever over HTTP, as Search-R1's server does. It needs the extra `serve`."""

import asyncio
import socket
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from http import HTTPStatus
from typing import Any

import msgspec
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from convsearch_env.corpus import index_behind
from convsearch_env.errors import OptionError, RetrieverError
from convsearch_env.records import Hit
from convsearch_env.retrieval import protocol
from convsearch_env.retrieval.base import Retriever
from convsearch_env.retrieval.batching import SearchBatcher, split_queries
from convsearch_env.retrieval.connections import TimeoutProtocol

# A request with a larger body, or with more hits, waits for one of a fixed number of slots. Slow
# clients thus hold bounded memory, and cannot block the small requests.
_CHUNK_BYTES = 256 * 1024
_MAX_SMALL_HITS = 256
_LARGE_BODY_SLOTS = 4
_LARGE_RESPONSE_SLOTS = 16
_MEDIA_TYPE = "application/json"


class _RetrieveEndpoint:
    """An ASGI application, since a request must hold its slots until its response is sent."""

    def __init__(self, retriever: Retriever) -> None:
        self._batcher = SearchBatcher(retriever)
        self._body_slots = asyncio.Semaphore(_LARGE_BODY_SLOTS)
        self._response_slots = asyncio.Semaphore(_LARGE_RESPONSE_SLOTS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        with suppress(ClientDisconnect):
            async with AsyncExitStack() as slots:
                request = await self._read_request(http, slots)
                if len(request.queries) * request.k > _MAX_SMALL_HITS:
                    await slots.enter_async_context(self._response_slots)
                async with aclosing(self._encode_response(http, request)) as chunks:
                    await _send_response(http, send, chunks)

    async def _read_request(self, http: Request, slots: AsyncExitStack) -> protocol.Request:
        body, stream = bytearray(), http.stream()
        async with aclosing(stream):
            if await _read_chunk(stream, body):
                await slots.enter_async_context(self._body_slots)
                while await _read_chunk(stream, body):
                    pass
        try:
            return msgspec.json.decode(body, type=protocol.Request)
        except (ValueError, RecursionError) as error:
            raise HTTPException(
                HTTPStatus.UNPROCESSABLE_CONTENT, f"Bad request: {error}."
            ) from None

    async def _encode_response(
        self, http: Request, request: protocol.Request
    ) -> AsyncGenerator[tuple[bytes, bool]]:
        """Yields each chunk and whether more follow. It searches only as fast as they are sent."""
        chunk, separator = bytearray(b'{"result":['), b""
        is_large = len(request.queries) * request.k > _MAX_SMALL_HITS
        for queries in split_queries(request.queries, request.k):
            if is_large and await http.is_disconnected():
                raise ClientDisconnect
            for hits in await self._batcher.search(queries, request.k):
                if len(chunk) >= _CHUNK_BYTES:
                    yield bytes(chunk), True
                    chunk.clear()
                chunk += separator
                chunk += msgspec.json.encode([_entry(hit, request.return_scores) for hit in hits])
                separator = b","
        yield bytes(chunk + b"]}"), False


async def _read_chunk(stream: AsyncGenerator[bytes], body: bytearray) -> bool:
    """Appends at least `_CHUNK_BYTES` to `body`, or returns False at the end of `stream`."""
    target_size = len(body) + _CHUNK_BYTES
    try:
        async with asyncio.timeout(protocol.CLIENT_TIMEOUT_SECONDS):
            async for part in stream:
                body += part
                if len(body) > protocol.MAX_BYTES:
                    message = f"A request may have {protocol.MAX_BYTES:,} bytes."
                    raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, message)
                if len(body) >= target_size:
                    return True
    except TimeoutError:
        message = f"The request body stalled for {protocol.CLIENT_TIMEOUT_SECONDS:g} seconds."
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, message, {"Connection": "close"}) from None
    return False


async def _send_response(
    http: Request, send: Send, chunks: AsyncGenerator[tuple[bytes, bool]]
) -> None:
    try:
        body, has_more = await anext(chunks)
    except RetrieverError as error:
        raise HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR, str(error)) from None
    if not has_more:
        await Response(body, media_type=_MEDIA_TYPE)(http.scope, http.receive, send)
        return
    headers = [(b"content-type", _MEDIA_TYPE.encode())]
    await send({"type": "http.response.start", "status": HTTPStatus.OK.value, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": True})
    # The status is already sent. uvicorn closes an unfinished response, which fails the client.
    with suppress(RetrieverError):
        async for body, has_more in chunks:
            await send({"type": "http.response.body", "body": body, "more_body": has_more})


def make_app(retriever: Retriever, hosts: Sequence[str] = ("*",)) -> FastAPI:
    """`hosts` are the names under which it answers."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    app.router.routes.append(Route(protocol.ROUTE, _RetrieveEndpoint(retriever), methods=["POST"]))

    @app.get(protocol.HEALTH_ROUTE)
    async def get_health(response: Response) -> dict[str, str]:
        if index := index_behind(retriever):
            response.headers[protocol.CORPUS_DIGEST_HEADER] = index.corpus_digest
        return {"status": "ok"}

    return app


def _entry(hit: Hit, with_score: bool) -> dict[str, Any]:
    contents = f'"{" ".join(hit.title.splitlines())}"\n{hit.text}'
    document = {"id": hit.id, "title": hit.title, "text": hit.text, "contents": contents}
    return {"document": document, "score": hit.score} if with_score else document


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise OptionError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port."
        ) from None
    # Connections inherit it. Without it, each reply's body waits 40 ms behind its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(retriever: Retriever, listener: socket.socket) -> uvicorn.Server:
    address = listener.getsockname()[0]
    # Else a web page could reach a private index through a name of its own that points here.
    own_names = ["localhost", "127.0.0.1", "[::1]", address]
    config = uvicorn.Config(
        make_app(retriever, own_names if protocol.is_loopback(address) else ["*"]),
        http=TimeoutProtocol,
        ws="none",
        lifespan="off",
        limit_concurrency=protocol.MAX_CONNECTIONS,
        log_level="warning",
    )
    return uvicorn.Server(config)


def serve(retriever: Retriever, listener: socket.socket) -> None:
    """Until the process is interrupted."""
    make_server(retriever, listener).run([listener])
