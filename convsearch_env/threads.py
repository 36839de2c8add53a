"""Runs work that releases the GIL on all cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

# Each holds a piece of work in memory, and more would only wait for the GIL.
_MOST_THREADS = 8


def thread_count() -> int:
    return min(os.process_cpu_count() or 1, _MOST_THREADS)


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """The results in order. It reads only as far ahead as there are threads."""
    count = thread_count()
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, items, buffersize=count)


def shared_out[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """For short jobs: the caller is one of the threads, so none waits for another to wake."""
    results: dict[int, Result] = {}
    left = list(enumerate(items))
    untaken = iter(left)

    def work() -> None:
        try:
            for number, item in untaken:
                results[number] = function(item)
        finally:
            left.clear()  # after an error or Ctrl-C, the other threads stop too

    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work) for _ in range(min(threads, len(items)) - 1)]
        work()
    for other in others:
        other.result()
    return [results[number] for number in range(len(items))]
