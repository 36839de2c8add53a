"""Times loading TopiOCQA's training split with its rewrites, beside only parsing their JSON.

python benchmarks/loading.py
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from convsearch_env import MissingDataError
from convsearch_env.data import topiocqa
from convsearch_env.data.downloads import obtain
from convsearch_env.folders import default_data_dir

ROUNDS = 5


def parse_json(path: Path) -> list[dict]:
    with path.open(encoding="utf-8") as file:
        return list(map(json.loads, file)) if path.suffix == ".jsonl" else json.load(file)


def seconds(job: Callable[[], object]) -> float:
    started, _kept = time.perf_counter(), job()
    return time.perf_counter() - started


def main() -> None:
    try:
        paths = obtain(topiocqa.BENCHMARK.splits["train"], default_data_dir() / "topiocqa")
    except MissingDataError as error:
        sys.exit(str(error))
    jobs = (
        lambda: [parse_json(path) for path in paths if path],
        lambda: topiocqa.read("train", *paths),
    )
    rounds = [[seconds(job) for job in jobs] for _ in range(ROUNDS)]
    parsing, loading = map(median, zip(*rounds, strict=True))
    print(f"{' and '.join(path.name for path in paths if path)}, the median of {ROUNDS} rounds")
    print(f"json.loads  {parsing:.2f} s\nloading     {loading:.2f} s")
    print(f"ratio: {parsing / loading:.2f}")


if __name__ == "__main__":
    main()
