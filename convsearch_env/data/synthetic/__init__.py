"""An invented world and conversations about it, generated from a seed."""

from convsearch_env.data.benchmark import Benchmark
from convsearch_env.data.synthetic.conversations import generate
from convsearch_env.data.synthetic.user import simulated_reply

__all__ = ["BENCHMARK", "generate", "simulated_reply"]

BENCHMARK = Benchmark(
    name="Synthetic",
    splits={"train": (), "dev": (), "test": ()},
    evaluation_split="test",
    read=generate,
    user=simulated_reply,
    is_synthetic=True,
)
