"""Loads `convsearch serve` with concurrent clients, and compares each reply with the index's own.

CONVSEARCH_DATA=... python benchmarks/server.py
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from serving import served
from speed_corpus import make_speed_driver

from convsearch_env.retrieval import Remote

TOP_K = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    parsed, driver = parser.parse_args(), make_speed_driver()
    queries = [turn.rewrite or turn.question for turn in driver.data.turns.values()]
    expected = dict(zip(queries, driver.retriever.search(queries, TOP_K), strict=True))

    def client(seed: int) -> list[tuple[int, float]]:
        """Each request's size and seconds. With no retries, any failure ends the script."""
        draw, remote, requests = random.Random(seed), Remote(url, retries=0), []
        while (started := time.perf_counter()) < end:
            asked = draw.sample(queries, draw.choice((1, 8, 64)))
            found = remote.search(asked, TOP_K)
            requests.append((len(asked), time.perf_counter() - started))
            assert found == [expected[query] for query in asked]
        return requests

    with served(driver.index.folder) as url, ThreadPoolExecutor(parsed.clients) as pool:
        end = time.perf_counter() + parsed.seconds
        sizes, seconds = np.concatenate(list(pool.map(client, range(parsed.clients)))).T
    middle, slow = np.percentile(1000 * seconds, [50, 99])
    print(f"{parsed.clients} clients, {len(sizes):,} requests, all with the index's own hits")
    print(f"{sizes.sum() / parsed.seconds:,.0f} queries a second")
    print(f"a request takes {middle:.0f} ms at the median, {slow:.0f} ms at the 99th percentile")


if __name__ == "__main__":
    main()
