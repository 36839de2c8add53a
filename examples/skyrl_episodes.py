"""Plays exported turns as SkyRL's generator does, with a script in place of the model.

Run it with `python examples/skyrl_episodes.py`. It needs the extra `skyrl`, and no files.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import skyrl_gym

from convsearch_agents.adapters.export import export_turns
from convsearch_agents.adapters.skyrl import ConvSearchTextEnv, register


def scripted_reply(chat: list[dict[str, str]]) -> str:
    """Searches with the question, and answers with the first passage."""
    newest = chat[-1]["content"]
    if newest.startswith("<information>"):
        return f"<answer>{newest.splitlines()[1]}</answer>"
    return f"<search>{newest.rpartition('Question: ')[2]}</search>"


def play(row: dict) -> dict[str, float]:
    prompt, name = row.pop("prompt"), row.pop("env_class")
    with skyrl_gym.make(name, env_config={}, extras=row | {"max_turns": 6}) as env:
        chat, _ = env.init(prompt)
        done = False
        while not done:
            step = env.step(reply := scripted_reply(chat))
            chat += [{"role": "assistant", "content": reply}, *step["observations"]]
            done = step["done"]
        return env.get_metrics()


if __name__ == "__main__":
    register(tokenizer=None)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dev.parquet")
        export_turns(path, "ConvSearch-Synthetic-v0", {"split": "dev[:10]"})
        rows = pq.read_table(path).to_pylist()
    with ThreadPoolExecutor(8) as threads:
        metrics = list(threads.map(play, rows))
    for name, mean in ConvSearchTextEnv.aggregate_metrics(metrics).items():
        print(f"{name}: {mean:.3f}")
