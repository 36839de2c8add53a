"""Splits the server's requests into bounded searches, and merges concurrent ones."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convsearch_env.errors import RetrieverError
from convsearch_env.records import Hit
from convsearch_env.retrieval.base import MAX_QUERY_CHARACTERS, Retriever, retrieve

# These bound the memory of one search, and how long it delays other requests and a shutdown.
MAX_BATCH_HITS = 10_000
_MAX_BATCH_QUERIES = 1024
_MAX_BATCH_CHARACTERS = MAX_QUERY_CHARACTERS
_logger = logging.getLogger(__name__)


def _fits_batch(query_count: int, character_count: int, k: int) -> bool:
    max_queries = min(_MAX_BATCH_QUERIES, MAX_BATCH_HITS // k)
    return query_count <= max_queries and character_count <= _MAX_BATCH_CHARACTERS


def split_queries(queries: Sequence[str], k: int) -> Iterator[list[str]]:
    """Consecutive batches that each fit one search."""
    batch: list[str] = []
    character_count = 0
    for query in queries:
        if batch and not _fits_batch(len(batch) + 1, character_count + len(query), k):
            yield batch
            batch, character_count = [], 0
        batch.append(query)
        character_count += len(query)
    if batch:
        yield batch


class _Job(NamedTuple):
    queries: list[str]
    k: int
    character_count: int
    result: asyncio.Future[list[list[Hit]] | RetrieverError]


class SearchBatcher:
    """Jobs that arrive during one search share the next, so none waits for a timer."""

    def __init__(self, retriever: Retriever) -> None:
        self._retriever, self._search_lock = retriever, asyncio.Lock()
        self._queue: list[_Job] = []

    async def search(self, queries: list[str], k: int) -> list[list[Hit]]:
        """`queries` is a batch from `split_queries`."""
        job = _Job(queries, k, sum(map(len, queries)), asyncio.get_running_loop().create_future())
        self._queue.append(job)
        async with self._search_lock:
            while not job.result.done():
                await self._run_jobs(self._pop_jobs())
        if isinstance(result := job.result.result(), RetrieverError):
            raise RetrieverError(str(result))
        return result

    def _pop_jobs(self) -> list[_Job]:
        """The oldest job, and the later ones with its `k` that fit the same search."""
        oldest, *later_jobs = self._queue
        jobs, self._queue = [oldest], []
        query_count, character_count = len(oldest.queries), oldest.character_count
        for job in later_jobs:
            totals = query_count + len(job.queries), character_count + job.character_count
            if job.k == oldest.k and _fits_batch(*totals, job.k):
                jobs.append(job)
                query_count, character_count = totals
            else:
                self._queue.append(job)
        return jobs

    async def _run_jobs(self, jobs: Sequence[_Job]) -> None:
        queries = [query for job in jobs for query in job.queries]
        try:
            rankings = await asyncio.to_thread(retrieve, self._retriever, queries, jobs[0].k)
        except RetrieverError as error:
            _logger.error("%s", error)
            for job in jobs:
                job.result.set_result(error)
            return
        start = 0
        for job in jobs:
            job.result.set_result(rankings[start : (start := start + len(job.queries))])
