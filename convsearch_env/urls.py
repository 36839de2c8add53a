"""Keeps credentials in a URL out of results, messages and logs."""

import hashlib
import re

_URL = re.compile(r"(https?://)(?:[^\s/]*@)?([^\s/,?#]*)([^\s,?#]*)([?#][^\s,]*)?", re.IGNORECASE)
_REDACTED_SEGMENT = r"\[\w{8}\]"
# Any other path segment may be a key. The last alternative makes redaction idempotent.
_PUBLIC_SEGMENT = re.compile(
    r"|v\d{1,2}(?:(?:alpha|beta)\d?)?|api|openai|inference|chat|completions|retrieve|"
    + _REDACTED_SEGMENT
)


def find_secret_segments(url: str) -> list[str]:
    """The path segments of `url` that may be credentials."""
    match = _URL.match(url)
    segments = url[match.end(2) :].split("/") if match else []
    return [segment for segment in segments if not _PUBLIC_SEGMENT.fullmatch(segment)]


def has_redacted_segment(url: str) -> bool:
    """Whether `redact_urls` has replaced a directory in the path of `url`."""
    return re.search(f"/{_REDACTED_SEGMENT}/", url) is not None


def redact_urls(text: str) -> str:
    """Drop the user info and query of each URL, and replace secret path segments with a hash.

    The hash keeps the labels of two routes on one host distinct.

    >>> redact_urls("endpoint,base_url=https://me:pw@gateway.test/sk-123/v1?key=4,model=m")
    'endpoint,base_url=https://gateway.test/[a0f50968]/v1,model=m'
    """
    return _URL.sub(
        lambda url: url[1] + url[2] + "/".join(map(_redact_segment, url[3].split("/"))), text
    )


def _redact_segment(segment: str) -> str:
    if _PUBLIC_SEGMENT.fullmatch(segment):
        return segment
    return f"[{hashlib.sha256(ascii(segment).encode()).hexdigest()[:8]}]"
