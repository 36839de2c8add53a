"""Search-R1's `/retrieve`, with the limits of our server."""

from ipaddress import ip_address
from typing import Annotated

from msgspec import Meta, Struct

from convsearch_env.retrieval.base import MAX_QUERY_CHARACTERS

ROUTE = "/retrieve"
HEALTH_ROUTE = "/health"
CORPUS_DIGEST_HEADER = "X-Corpus-Digest"
DEFAULT_TOP_K = 3
MAX_BYTES = 32 * 2**20
MAX_QUERIES = 20_000
MAX_TOP_K = 1000
MAX_HITS = 100_000
MAX_CONNECTIONS = 2048
CLIENT_TIMEOUT_SECONDS = 30.0


class Request(Struct):
    queries: Annotated[
        list[Annotated[str, Meta(max_length=MAX_QUERY_CHARACTERS)]], Meta(max_length=MAX_QUERIES)
    ]
    topk: Annotated[int, Meta(ge=0, le=MAX_TOP_K)] | None = None
    return_scores: bool = False

    def __post_init__(self) -> None:
        if len(self.queries) * self.k > MAX_HITS:
            raise ValueError(f"queries × topk is above {MAX_HITS:,}")

    @property
    def k(self) -> int:
        return self.topk or DEFAULT_TOP_K


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
