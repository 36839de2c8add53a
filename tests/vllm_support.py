"""Stand-ins for vLLM behind TRL's own client. As a script, one process of a `GRPOTrainer`."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from trl import GRPOConfig, GRPOTrainer

from adapter_support import environment_in, scripted_framing
from convsearch_agents.adapters.trl import TRLAdapter
from convsearch_agents.lm import models
from convsearch_env import Driver
from env_support import CUSTOM

QUIET = {
    "max_steps": 1,
    "logging_steps": 1,
    "bf16": False,
    "use_cpu": True,
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}
# With an adapter, TRL sends weights through files and HTTP, and so needs no GPU.
_SERVER_INFO = {
    "lora_config": {"max_lora_rank": 8, "max_loras": 2},
    "parallel_config": {"data_parallel_size": 1},
    "model_config": {"logprobs_mode": "processed_logprobs"},
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": "base"}], "vllm_config": _SERVER_INFO})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send(*self.server.completions(body) if self.path == "/v1/completions" else (200, {}))

    def _send(self, status, reply):
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        """Keeps the tests' output clean."""


class Server(ThreadingHTTPServer):
    """Replies in the form of vLLM's `CompletionResponse`, with token ids as tokens."""

    def __init__(self, policy, context):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.policy, self.context, self.bodies = policy, context, []

    def completions(self, body):
        self.bodies.append(body)
        if max(map(len, body["prompt"])) + body["max_tokens"] > self.context:
            return 400, {"error": {"message": "The request is longer than the model's context."}}
        prompts = [prompt for prompt in body["prompt"] for _ in range(body["n"])]
        return 200, {"choices": [self._choice(*each, body) for each in enumerate(prompts)]}

    def _choice(self, index, prompt, body):
        written = self.policy.complete(prompt, body["max_tokens"], body.get("stop", ()))
        tokens = [f"token_id:{token}" for token in written.ids]
        tops = [{token: value} for token, value in zip(tokens, written.log_probs, strict=True)]
        return {
            "index": index,
            "finish_reason": "length" if len(tokens) == body["max_tokens"] else "stop",
            "prompt_token_ids": prompt,
            "token_ids": written.ids,
            "logprobs": {
                "tokens": tokens,
                "token_logprobs": written.log_probs,
                "top_logprobs": tops,
            },
        }


@contextmanager
def serving(policy, context=4096):
    with Server(policy, context) as server, patch.dict("os.environ", no_proxy="127.0.0.1"):
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def engine_of(policy):
    """Takes the place of `vllm.LLM`, and returns the fields of its `RequestOutput`."""

    def output(prompt, settings):
        written = policy.complete(prompt, settings["max_tokens"], settings.get("stop", ()))
        pairs = zip(written.ids, written.log_probs, strict=True)
        ranked = [{token: SimpleNamespace(logprob=value, rank=1)} for token, value in pairs]
        choice = SimpleNamespace(token_ids=written.ids, logprobs=ranked)
        return SimpleNamespace(prompt_token_ids=prompt, outputs=[choice])

    def generate(prompts, sampling_params, use_tqdm):
        return [output(each["prompt_token_ids"], sampling_params) for each in prompts]

    return MagicMock(generate=generate)


@contextmanager
def as_if_vllm_were_installed(engine=None):
    def is_available(min_version=None):
        return min_version is None

    names = {"is_vllm_available": is_available, "SamplingParams": dict, "LLM": lambda **_: engine}
    with (
        patch.multiple("trl.generation.vllm_generation", create=True, **names),
        patch("trl.generation.vllm_client.is_vllm_available", is_available),
        # A colocated engine leaves the variables of torch.distributed behind.
        patch.dict("os.environ", TRL_EXPERIMENTAL_SILENCE="1"),
    ):
        yield


def train_with_vllm(model, folder, framing, out, **settings):
    """Groups of two. Gives the trainer, and each turn's id with what `rollout_func` returned."""
    adapter, rows = TRLAdapter(Driver.make(CUSTOM, **environment_in(folder)), framing), []

    def rollout_func(prompts, trainer):
        columns = {"turn": prompts} | (output := adapter.rollout_func(prompts, trainer))
        rows.extend({key: columns[key][row] for key in columns} for row in range(len(prompts)))
        return output

    settings = QUIET | {"use_vllm": True, "num_generations": 2, "shuffle_dataset": False} | settings
    trainer = GRPOTrainer(
        models.load_model(str(model), torch.float32),
        args=GRPOConfig(str(out), **settings),
        peft_config=models.lora_settings(2),
        **adapter.arguments() | {"rollout_func": rollout_func},
    )
    trainer.train()
    return trainer, rows


if __name__ == "__main__":
    model, folder, url = sys.argv[1:]
    with as_if_vllm_were_installed():
        server = {"vllm_mode": "server", "vllm_server_base_url": url, "ddp_backend": "gloo"}
        _, rows = train_with_vllm(
            model,
            Path(folder),
            scripted_framing(model),
            Path(folder).parent,
            max_steps=2,
            per_device_train_batch_size=2,
            **server,
        )
    Path(folder, "rows.json").write_text(json.dumps(rows))
    torch.distributed.destroy_process_group()
