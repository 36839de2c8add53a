"""The table of benchmarks. Each has the id `ConvSearch-<name>-v0`."""

from convsearch_env.data import coral, custom, inscit, mtrag, qrecc, synthetic, topiocqa
from convsearch_env.data.benchmark import Benchmark

BENCHMARKS: dict[str, Benchmark] = {
    module.BENCHMARK.name: module.BENCHMARK
    for module in (synthetic, topiocqa, inscit, qrecc, coral, mtrag, custom)
}
