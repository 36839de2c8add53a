"""The HTTP client for retrieval servers and model endpoints."""

import logging
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

import httpx2

from convsearch_env.retrieval.protocol import is_loopback
from convsearch_env.urls import find_secret_segments, redact_urls

# Servers print these as their address, and a connection to either stays on this machine.
_UNSPECIFIED_HOSTS = ("0.0.0.0", "::")
_CONNECTION_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
_secret_url_prefixes: set[str] = set()


class ResponseTooLargeError(Exception):
    """A response body exceeded `max_response_bytes`."""


def create_http_client(
    url: str, max_response_bytes: int, follow_redirects: bool = False
) -> httpx2.Client:
    """A client for `url` that bypasses proxies on loopback and bounds every response body."""
    host = urlsplit(url).hostname or ""
    is_local = is_loopback(host) or host in _UNSPECIFIED_HOSTS
    if find_secret_segments(url):
        # The origin, since a client may request several routes under the secret.
        _secret_url_prefixes.add(str(httpx2.URL(url).join("/")))
        logging.getLogger("httpx2").addFilter(_redact_log_record)
    return httpx2.Client(
        # An explicit transport disables the proxy variables, and still reads $SSL_CERT_FILE.
        transport=httpx2.HTTPTransport(limits=_CONNECTION_LIMITS) if is_local else None,
        limits=_CONNECTION_LIMITS,
        follow_redirects=follow_redirects,
        event_hooks={"response": [partial(_limit_response_size, max_response_bytes)]},
    )


def _limit_response_size(max_bytes: int, response: httpx2.Response) -> None:
    """httpx2 has no size limit. It reads all bodies, decompressed, through `iter_bytes`."""
    iterate_chunks = response.iter_bytes

    def iterate_bounded_chunks(chunk_size: int | None = None) -> Iterator[bytes]:
        # Restores the method, since a reference cycle would keep the body in memory.
        del response.iter_bytes
        byte_count = 0
        for chunk in iterate_chunks(chunk_size):
            byte_count += len(chunk)
            if byte_count > max_bytes:
                response.close()
                raise ResponseTooLargeError(f"exceeds the limit of {max_bytes / 2**20:g} MiB")
            yield chunk

    response.iter_bytes = iterate_bounded_chunks  # type: ignore[method-assign]


def _redact_log_record(record: logging.LogRecord) -> bool:
    """httpx2 logs each request's URL at the INFO level."""
    message = record.getMessage()
    if any(prefix in message for prefix in tuple(_secret_url_prefixes)):
        record.msg, record.args = redact_urls(message), ()
    return True
