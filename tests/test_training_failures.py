"""Damaged checkpoints, failed writes and runs without a learning signal."""

import errno
import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from convsearch_agents.training import health
from convsearch_agents.training.runs import Checkpoint, RunFolder
from convsearch_cli.main import main
from convsearch_env import DataError
from env_support import CUSTOM
from lm_support import untrained_folder
from training_support import own_environment

DATA_FLAGS = [CUSTOM, "--env", "dataset=c.jsonl", "--env", "corpus=p.jsonl"]
COMPACT_FLAGS = ["--steps", "2", "--turns-per-step", "4", "--group-size", "2", "--hidden", "8"]
RUN = RunFolder(Path("run"))


@pytest.fixture
def train_command(tmp_path, tmp_path_factory, monkeypatch):
    """Builds the arguments of a short run, in a directory with the data."""
    monkeypatch.chdir(tmp_path)
    own_environment(tmp_path)

    def build_arguments(recipe, *extra_flags):
        flags = COMPACT_FLAGS
        if recipe != "compact":
            flags = ["--model", str(untrained_folder(tmp_path_factory.getbasetemp()))]
            flags += ["--steps", "2", "--turns-per-step", "2", "--action-tokens", "1"]
            flags += ["--env", "prompt=Reply.", "--max-history", "0", "--dtype", "float32"]
        return ["train", recipe, *DATA_FLAGS, *flags, *extra_flags, "--out", "run"]

    return build_arguments


def overwrite_second_half(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\x01"))


@contextmanager
def limit_file_size(max_bytes):
    """Writes past the limit fail in the kernel, as on a full disk."""
    original = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)


def test_compact_checkpoint_with_overwritten_data_is_rejected(train_command, capsys):
    assert main(train_command("compact")) == 0
    for name in ("best", "last"):
        overwrite_second_half(Path(f"run/{name}.safetensors"))
    held_out = RUN.settings().environments[0]["validation"]
    assert main(["bench", *DATA_FLAGS, "--split", held_out, "--agent", "run"]) == 2
    assert "best.safetensors is damaged (checksum mismatch" in capsys.readouterr().err
    assert main(train_command("compact", "--resume")) == 2
    assert "last.safetensors is damaged (checksum mismatch" in capsys.readouterr().err


def test_checkpoint_with_any_flipped_tensor_byte_is_rejected(tmp_path):
    tensors = {"a.x": torch.ones(2, dtype=torch.bfloat16), "b.x": torch.tensor(3.0)}
    run, path = RunFolder(tmp_path), tmp_path / "last.safetensors"
    run.save("last", Checkpoint(tensors | {"empty": torch.zeros(0)}, 1, 0.5))
    assert run.load("last", "a.").tensors.keys() == {"a.x"}
    data = path.read_bytes()
    for offset in range(len(data) - 8, len(data)):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        with pytest.raises(DataError, match="checksum mismatch"):
            run.load("last")
    path.write_bytes(data.replace(b'"b.x":{', b'"c.x":{'))
    with pytest.raises(DataError, match=r"checksum mismatch in tensor 'b\.x'"):
        run.load("last")


def test_checkpoint_without_checksums_loads(tmp_path):
    metadata = {"progress": '{"step":2,"best_return":0.5}'}
    save_file({"x": torch.ones(1)}, tmp_path / "best.safetensors", metadata)
    assert RunFolder(tmp_path).load("best").step == 2


@pytest.mark.parametrize(
    ("recipe", "flags", "max_bytes"),
    [
        ("compact", [], 20_000),
        ("sft", [], 20_000),
        ("sft", [], 300_000),
        ("sft", ["--lora-rank", "1"], 20_000),
    ],
    ids=["compact", "model weights", "optimizer state", "tokenizer"],
)
def test_train_reports_failed_write_and_resumes(train_command, capsys, recipe, flags, max_bytes):
    # Builds the index and compiles the search before the limit applies.
    assert main(["bench", *DATA_FLAGS, "--split", "all[:1]", "--agent", "question"]) == 0
    command = train_command(recipe, *flags)
    capsys.readouterr()
    with limit_file_size(max_bytes):
        status = main(command)
    *_, message = capsys.readouterr().err.splitlines()
    assert status == 2
    assert message.startswith("convsearch: run")
    assert os.strerror(errno.EFBIG) in message
    assert not list(RUN.path.glob(".*partial"))
    assert main([*command, "--resume"]) == 0
    assert RUN.load("last").step == 2


def test_log_write_error_names_log_file(tmp_path):
    with limit_file_size(10), pytest.raises(OSError, match=r"metrics\.jsonl"):
        RunFolder(tmp_path).log({"step": 1, "return": 0.5})


@pytest.mark.parametrize("recipe", ["convagent", "chatr1"])
def test_rl_stops_after_ten_invalid_steps(train_command, capsys, recipe):
    command = train_command(recipe, "--steps", "12", "--validate-every", "5")
    for flags in ([], ["--resume"]):
        assert main([*command, *flags]) == 2
        output = capsys.readouterr()
        *_, message = output.err.splitlines()
        assert "first 10 steps every action was invalid" in message
        assert "warm start" in message
        assert "Saved" not in output.out
        assert RUN.rows()[-1]["step"] == 10


def test_short_rl_run_reports_no_update_and_prints_each_step(train_command, capsys):
    assert main(train_command("convagent")) == 0
    output = capsys.readouterr()
    assert "made no update" in output.err
    assert "Saved" in output.out
    assert "Score it" not in output.out
    assert RUN.load("last").step == 2
    for step in (1, 2):
        assert f"step    {step}/2  return -0.250  invalid_rate 1.000" in output.err


@pytest.mark.parametrize("change", [{"invalid_rate": 0.9}, {"equal_groups": 0.5}], ids=str)
def test_one_step_with_valid_action_or_unequal_rewards_continues(change):
    rows = [{"step": step, "invalid_rate": 1, "equal_groups": 1} for step in range(11)]
    with pytest.raises(health.NoLearningSignalError):
        health.check_initial_steps(rows)
    rows[4] |= change
    health.check_initial_steps(rows)


def test_describe_missing_updates_distinguishes_sparse_rewards():
    rows = [{"step": 1, "invalid_rate": 0, "equal_groups": 1, "gradient_norm": 0}]
    assert "every group had equal rewards" in health.describe_missing_updates(rows)
    rows.append({"step": 2, "invalid_rate": 0, "equal_groups": 0.5, "gradient_norm": 0.1})
    assert health.describe_missing_updates(rows) is None
