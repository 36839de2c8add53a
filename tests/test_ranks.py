"""Training in two real processes on loopback, with copies of the model and with shards."""

import copy
import os
import shutil
import signal
import socket
import sys
from contextlib import chdir
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import ranks_support
from convsearch_agents.lm import models
from convsearch_agents.training.ranks import Ranks
from convsearch_agents.training.runs import RunFolder
from convsearch_agents.training.tasks import Tasks
from convsearch_cli.main import main
from data_support import start_python
from lm_support import SHORT_ENVIRONMENT, relative_error, warm_folder
from ranks_support import BATCHES, DIFFERENCES, LAYOUTS, RECIPES, command, learn_twice
from training_support import own_environment

# Far above what a launch takes, so that only a deadlock reaches it.
DEADLOCK_SECONDS = 600
ON_LOOPBACK_CPUS = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": 1,
    "PYTHONPATH": os.pathsep.join(sys.path),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def outputs_of(*processes):
    try:
        return [process.communicate(timeout=DEADLOCK_SECONDS) for process in processes]
    finally:
        for process in processes:
            process.terminate()


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Two processes without a launcher, which would end the survivor before it could speak."""
    folder = tmp_path_factory.mktemp("ranks")
    own = own_environment(folder, **SHORT_ENVIRONMENT)
    shutil.copytree(warm_folder(tmp_path_factory.getbasetemp()), folder / "warm")
    shared = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    # Both find the cache empty, and must not both build the index.
    shared |= ON_LOOPBACK_CPUS | {"CONVSEARCH_CACHE": folder / "cache"}
    processes = [
        start_python(ranks_support.__file__, cwd=folder, RANK=rank, LOCAL_RANK=rank, **shared)
        for rank in range(2)
    ]
    outputs = outputs_of(*processes)
    assert processes[1].returncode == -signal.SIGKILL, "\n".join(each for _, each in outputs)
    return SimpleNamespace(
        folder=folder,
        tasks=Tasks([own], 0.1),
        reports=[torch.load(folder / f"report-{rank}.pt") for rank in range(2)],
        outputs=outputs,
        survivor=processes[0],
    )


def outcome_of(folder):
    log = [
        {key: value for key, value in row.items() if not key.endswith("seconds")}
        for row in RunFolder(folder).rows()
    ]
    return {"log": log, **{path.name: path.read_bytes() for path in folder.glob("*.safetensors")}}


def logits_of(folder):
    return models.load_model(str(folder), torch.float32).cpu()(torch.tensor([[5, 6, 7]])).logits


def resume(launch, launcher, name):
    assert RunFolder(launch.folder / name).load("last").step == 2
    arguments = ["-m", *launcher, "-m", "convsearch_cli", *command("convagent", name, "--resume")]
    process = start_python(*arguments, cwd=launch.folder, **ON_LOOPBACK_CPUS)
    ((output, errors),) = outputs_of(process)
    assert process.returncode == 0, errors
    assert output.count("Saved the checkpoints") == errors.count("Resuming after step 2") == 1
    return outcome_of(launch.folder / name)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", BATCHES)
def test_two_processes_give_the_gradients_and_figures_of_one(launch, layout, name):
    expected, tolerance = learn_twice(name), 0.05 if "bfloat16" in name else 1e-5
    for report in launch.reports:
        got = report[layout, name]
        for gradient, right in zip(got["gradients"], expected["gradients"], strict=True):
            assert len(gradient) == len(right)
            assert name == "both skip all" or relative_error(gradient, right) < tolerance
        for figures, right in zip(got["figures"], expected["figures"], strict=True):
            assert figures == pytest.approx(right, rel=max(tolerance, 1e-4), abs=tolerance)
    held = sum(report[layout, name]["held"] for report in launch.reports)
    assert held == expected["held"] * (1 if layout == "shards" else 2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_turn_is_played_by_one_process_and_only_the_first_writes(launch, layout, recipe):
    first, second = (report[layout, "run", recipe] for report in launch.reports)
    run, tasks = RunFolder(launch.folder / f"{layout}-{recipe}"), launch.tasks
    size = run.settings().config["turns_per_step"]
    batches = [[name for _, name in tasks.batch(0, step, size)] for step in range(4)]
    held_out = list(tasks._held_out[0].episode_ids)
    for kind, whole in {"trained": batches, "validated": [held_out] * 3}.items():
        assert all(first[kind] + second[kind])
        assert [a + b for a, b in zip(first[kind], second[kind], strict=True)] == whole
    assert (first["saves"], second["saves"]) == (3, 0)
    assert [row["step"] for row in run.rows()] == [0, 1, 2, 3, 4]
    assert max(row.get("sampling_gap", 0) for row in run.rows()) < 1e-4


@pytest.mark.parametrize("recipe", RECIPES)
def test_shards_learn_and_save_what_copies_do(launch, recipe):
    copies, shards = (launch.folder / f"{layout}-{recipe}" for layout in LAYOUTS)
    names = sorted(path.name for path in copies.glob("*.safetensors"))
    assert len(names) == 2
    for name in names:
        torch.testing.assert_close(
            load_file(shards / name), load_file(copies / name), atol=1e-4, rtol=1e-3
        )
    assert (shards / "run.json").read_text() == (copies / "run.json").read_text()
    assert torch.allclose(logits_of(shards), logits_of(copies), atol=1e-2)


def test_supervised_training_logs_what_one_process_logs(launch):
    with chdir(launch.folder):
        assert main(command("sft", "alone")) == 0
    alone, together = (outcome_of(launch.folder / each)["log"] for each in ("alone", "shards-sft"))
    assert together[1].pop("sample") == alone[1].pop("sample")
    assert together == [pytest.approx(row, abs=1e-4) for row in alone]


def test_a_kill_stops_the_run_and_torchrun_resumes_it(launch):
    assert launch.survivor.returncode == 2
    assert "Another process of this run has stopped" in launch.outputs[0][1].splitlines()[-1]
    assert [row["step"] for row in RunFolder(launch.folder / "killed").rows()][:3] == [0, 1, 2]
    torchrun = ["torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    resumed = resume(launch, [*torchrun, "--master-port", free_port()], "killed")
    assert resumed == outcome_of(launch.folder / "replicas-convagent")
    assert any(row["gradient_norm"] for row in resumed["log"][3:])


def test_accelerate_resumes_a_sharded_run(launch):
    launcher = ["accelerate.commands.launch", "--use_fsdp", "--num_processes", 2]
    resumed = resume(launch, [*launcher, "--main_process_port", free_port()], "interrupted")
    assert resumed == outcome_of(launch.folder / "shards-convagent")


def test_one_process_resumes_what_shards_have_saved(launch, capsys):
    with chdir(launch.folder):
        assert main(command("chatr1", "moved", "--resume")) == 0
    assert "Resuming after step 2" in capsys.readouterr().err
    last = RunFolder(launch.folder / "moved").load("last")
    assert last.step == last.tensors["optimiser.0.step"] == 4


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_processes_that_would_train_different_models_all_say_so(launch, difference):
    assert all(difference in report["refusal", difference] for report in launch.reports)


def test_a_process_with_other_settings_is_refused(launch, monkeypatch, capsys):
    def other_seed(_, settings):
        settings = copy.deepcopy(settings)
        if hasattr(settings, "config"):
            settings.config["seed"] = 7
        return settings

    monkeypatch.setattr("convsearch_agents.lm.train.launched_ranks", lambda: Ranks(1, 2))
    monkeypatch.setattr(Ranks, "from_leader", other_seed)
    with chdir(launch.folder):
        assert main(command("sft", "differs")) == 2
    assert "Process 1 differs from the first, where seed was 7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recipe", "variables", "message"),
    [
        ("compact", {}, "Start it without a launcher"),
        ("sft", {}, "$LOCAL_RANK is not set"),
        ("sft", {"WORLD_SIZE": "two"}, "no number of processes"),
        ("sft", {"ACCELERATE_USE_DEEPSPEED": "true"}, "cannot use DeepSpeed"),
        ("sft", {"FSDP_OFFLOAD_PARAMS": "true"}, "cannot use fsdp_offload_params"),
    ],
)
def test_a_launch_that_cannot_work_gets_one_line(
    tmp_path, monkeypatch, capsys, recipe, variables, message
):
    for name, value in ({"WORLD_SIZE": "2"} | variables).items():
        monkeypatch.setenv(name, value)
    assert main(["train", recipe, "--out", str(tmp_path / "run")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_every_process_needs_a_turn(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("convsearch_agents.lm.train.launched_ranks", lambda: Ranks(0, 4))
    assert main(["train", "sft", "--turns-per-step", "3", "--out", str(tmp_path)]) == 2
    assert "4 processes cannot share 3 turns" in capsys.readouterr().err
