"""TRL's `use_vllm`, through its real client and `VLLMGeneration`, with stand-ins for vLLM."""

import json
import os
import socket
import subprocess
import sys

import pytest

import vllm_support
from adapter_support import RETURNS, Policy, model_folder, own_rollouts, scripted_framing
from convsearch_agents.adapters.engines import Draft, EngineError
from convsearch_agents.lm.generation import Request
from vllm_support import as_if_vllm_were_installed, engine_of, serving, train_with_vllm


@pytest.fixture
def model(tmp_path_factory):
    return model_folder(tmp_path_factory.getbasetemp())


def assert_equal_to_our_own(rows, framing, folder):
    own = own_rollouts(framing, folder)
    assert sorted(row["turn"] for row in rows) == sorted([*own] * 2)
    for row in rows:
        rollout, start = own[row["turn"]], len(row["prompt_ids"])
        assert row["prompt_ids"] + row["completion_ids"] == rollout.ids
        assert [False] * start + row["env_mask"] == rollout.mask
        assert row["logprobs"] == rollout.log_probs[start:]
        assert row["term_rewards"] == dict(rollout.result.rewards)


def train_through(server, model, folder, framing, **settings):
    settings |= {"vllm_mode": "server", "vllm_server_base_url": server.url}
    with as_if_vllm_were_installed():
        return train_with_vllm(
            model, folder, framing, folder, per_device_train_batch_size=8, **settings
        )


def test_a_server_gives_our_own_trainer_s_rollouts(model, tmp_path):
    framing = scripted_framing(model)
    with serving(Policy(framing)) as server:
        trainer, rows = train_through(server, model, tmp_path, framing, temperature=0.7)
    assert_equal_to_our_own(rows, framing, tmp_path)
    mean = sum(RETURNS.values()) / len(RETURNS)
    assert trainer.state.log_history[0]["reward"] == pytest.approx(mean)
    for body in server.bodies:
        assert (body["model"], body["temperature"]) == ("trl-policy-v1", 0.7)
        assert "</search>" in body["stop"]
    assert "stop" not in trainer.vllm_generation.generation_kwargs


def test_no_request_goes_past_the_server_s_context(model, tmp_path):
    framing = scripted_framing(model).within(56)
    with serving(Policy(framing), framing.context) as server:
        _, rows = train_through(server, model, tmp_path, framing)
    assert_equal_to_our_own(rows, framing, tmp_path)
    assert max(len(row["prompt_ids"] + row["completion_ids"]) for row in rows) == framing.context


def test_a_colocated_engine_gives_them_too_and_sleeps_only_between_batches(model, tmp_path):
    framing = scripted_framing(model)
    settings = {"vllm_mode": "colocate", "vllm_enable_sleep_mode": True}
    with as_if_vllm_were_installed(engine := engine_of(Policy(framing))):
        _, rows = train_with_vllm(
            model, tmp_path, framing, tmp_path, per_device_train_batch_size=8, **settings
        )
    assert_equal_to_our_own(rows, framing, tmp_path)
    assert engine.sleep.call_count == 2


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_whose_turns_differ_in_length_share_a_server(model, tmp_path):
    framing, folders = scripted_framing(model), [tmp_path / "0", tmp_path / "1"]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    group |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with serving(Policy(framing)) as server:
        processes = [
            subprocess.Popen(
                [sys.executable, vllm_support.__file__, model, folder, server.url],
                env=os.environ | group | {"RANK": folder.name, "LOCAL_RANK": folder.name},
            )
            for folder in folders
        ]
        try:
            assert [process.wait(300) for process in processes] == [0, 0]
        finally:
            for process in processes:
                process.kill()
                process.wait()
    first, second = (json.loads((folder / "rows.json").read_text()) for folder in folders)
    assert_equal_to_our_own(first + second, framing, tmp_path)
    assert not {row["turn"] for row in first} & {row["turn"] for row in second}
    # Some calls were for one process's group alone.
    assert {len(body["prompt"]) for body in server.bodies} == {2, 4}


@pytest.mark.parametrize(("ids", "log_probs"), [([], []), ([1, 2], [-1.0])])
def test_an_aborted_or_broken_reply_is_an_error_and_no_forfeit(ids, log_probs):
    with pytest.raises(EngineError, match=f"{len(ids)} tokens"):
        Draft(Request([1, 2], 5, lambda _: False)).extend(ids, log_probs)
