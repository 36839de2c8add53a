"""Rolls out exported turns in verl's own worker, with a script in place of the inference server.

Run it with `python examples/verl_rollouts.py`, once verl is installed as docs/trainers.md says. It
needs no files, and does not start Ray.
"""

import asyncio
import os
import tempfile
from pathlib import Path

# `datasets` reports each file that verl loads to the Hub, and reads this once, at its import.
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

from hydra import compose, initialize_config_module
from verl import DataProto
from verl.experimental.agent_loop import AgentLoopWorker
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

from convsearch_agents.adapters.export import export_turns
from convsearch_agents.lm.small import make_small_model
from convsearch_env.prompts import DEFAULT_PROMPT


class ScriptedServer:
    """Searches with the question, and answers with the first passage."""

    tokenizer = None

    async def generate(self, request_id, *, prompt_ids, sampling_params) -> TokenOutput:
        newest = self.tokenizer.decode(prompt_ids).rpartition("<|user|>")[2].partition("<|end|>")[0]
        if "<information>" in newest:
            reply = f"<answer>{newest.strip().splitlines()[1]}</answer>"
        else:
            reply = f"<search>{newest.rpartition('Question: ')[2]}</search>"
        ids = self.tokenizer.encode(reply)[: sampling_params["max_tokens"]]
        return TokenOutput(token_ids=ids, log_probs=[0.0] * len(ids))


async def main(folder: Path) -> None:
    export_turns(folder / "dev.parquet", "ConvSearch-Synthetic-v0", {"split": "dev[:3]"})
    make_small_model(folder / "model", [DEFAULT_PROMPT], layers=1, width=32)
    loops = Path(__file__).absolute().with_name("verl_agent_loop.yaml")
    overrides = [
        f"actor_rollout_ref.model.path='{folder / 'model'}'",
        "actor_rollout_ref.rollout.name=vllm",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path='{loops}'",
        "data.max_prompt_length=1024",
        "data.max_response_length=2048",
        "data.filter_overlong_prompts=false",
    ]
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", overrides)
    server = ScriptedServer()
    worker = AgentLoopWorker(config, server)
    server.tokenizer = worker.tokenizer
    rows = RLHFDataset(str(folder / "dev.parquet"), worker.tokenizer, config.data)
    output = await worker.generate_sequences(DataProto.from_single_dict(collate_fn(list(rows))))
    print(f"return: {output.batch['rm_scores'].sum(1).mean():.3f}")
    for name in output.meta_info["reward_extra_keys"]:
        print(f"{name}: {output.non_tensor_batch[name].mean():.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
