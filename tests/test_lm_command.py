"""`convsearch train` on language models, and `convsearch bench` on their runs."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from convsearch_agents.lm import models
from convsearch_agents.lm.local import LocalAgent, LocalChat
from convsearch_agents.training.runs import RunFolder
from convsearch_agents.training.tasks import Tasks
from convsearch_cli.main import main
from data_support import output_of, start_python
from endpoint_support import completion, serving
from env_support import CUSTOM
from lm_support import SHORT, SHORT_ENVIRONMENT, random_model, untrained_folder, warm_folder
from training_support import conversations, own_environment

DATA = f"{CUSTOM} --env dataset=c.jsonl --env corpus=p.jsonl"
TASK = " ".join(f"--env {name}={value}" for name, value in SHORT_ENVIRONMENT.items())
FLAGS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SHORT.items())
RUN = RunFolder(Path("run"))


@pytest.fixture
def convsearch(tmp_path, tmp_path_factory, monkeypatch, capsys):
    """Runs the command in a folder with own data, an untrained model and a supervised run."""
    monkeypatch.chdir(tmp_path)
    own_environment(tmp_path)
    for name, folder in {"untrained": untrained_folder, "warm": warm_folder}.items():
        shutil.copytree(folder(tmp_path_factory.getbasetemp()), name)

    def run(arguments):
        capsys.readouterr()
        status = main(arguments.split())
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run


def training(arguments):
    recipe, _, rest = arguments.partition(" ")
    return f"train {recipe} {DATA} {TASK} {FLAGS} --model warm --out run {rest}"


def succeed(result):
    assert result.status == 0, result.err


def refusal(result):
    (message,) = result.err.strip().splitlines()
    assert result.status == 2
    return message


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def logits(model):
    return model(torch.tensor([[5, 6, 7]])).logits


@pytest.mark.parametrize(
    ("arguments", "own_figure"),
    [
        ("sft", "cut_rate"),
        ("sft --teacher oracle --lora-rank 2", "cut_rate"),
        ("convagent --lora-rank 2 --dtype bfloat16", "equal_groups"),
        ("convagent --credit step --gradient-checkpointing true", "equal_groups"),
        ("convagent --algorithm ppo", "value_loss"),
        ("convagent --algorithm ppo --credit step --lora-rank 2", "value_loss"),
        ("search-r1", "equal_groups"),
        ("chatr1 --turns-per-step 8", "value_loss"),
    ],
)
def test_each_recipe_goes_on_from_a_supervised_run(convsearch, arguments, own_figure):
    succeed(convsearch(training(arguments)))
    first, *rows = RUN.rows()
    assert [row["step"] for row in rows] == [1, 2]
    assert rows[0].keys() & {"cut_rate", "equal_groups", "value_loss"} == {own_figure}
    assert all(None not in row.values() and not row["skipped_updates"] for row in rows)
    assert "Question:" in rows[0]["sample"]
    assert first["validation/invalid_rate"] < 0.5
    assert max(row.get("sampling_gap", 0) for row in rows) < 0.05
    # This model's answers never match exactly, so search-r1 has nothing to learn from.
    assert any(row["gradient_norm"] for row in rows) or arguments == "search-r1"
    recipe, (environment,) = arguments.split()[0], RUN.settings().environments
    assert environment["reward"] == recipe.replace("sft", "convagent")
    assert ("clarify" in environment["actions"]) == (not recipe.endswith("r1"))
    loaded = AutoModelForCausalLM.from_pretrained(RUN.path)
    assert torch.allclose(
        logits(loaded), logits(models.load_model("run", torch.float32)), atol=1e-5
    )


def test_run_directory_omits_key_in_teacher_url(convsearch):
    with serving() as server:
        server.replies = [completion("<answer>Oslo</answer>")]
        base_url = server.url.replace("/v1", "/sk-secret/v1")
        command = training(f"sft --steps 1 --teacher endpoint,model=m,base_url={base_url}")
        succeed(convsearch(command))
        succeed(convsearch(f"{command} --resume"))
    assert "/sk-secret/" in server.paths[0]
    assert not [path for path in RUN.path.iterdir() if b"sk-secret" in path.read_bytes()]


def test_supervised_training_imitates_the_teacher_or_the_reference_replies(convsearch):
    def first_step(name, arguments):
        succeed(convsearch(training(f"sft --steps 1 --turns-per-step 12 --out {name} {arguments}")))
        row = RunFolder(Path(name)).rows()[1]
        return row["searches"], row["return_outcome"] > 0.99

    assert first_step("plain", "--env clarify=end") == (0, True)
    assert first_step("own", "--teacher question") == (1, False)
    assert first_step("mixed", "--env clarify=end --teacher question --reference-replies true") == (
        1,
        True,
    )


@pytest.mark.parametrize("rank", [0, 2], ids=["full", "lora"])
def test_bench_scores_both_checkpoints_as_validation_did(convsearch, monkeypatch, rank):
    # The rate ruins the model, so the best checkpoint is the first.
    succeed(convsearch(training(f"sft --lora-rank {rank} --learning-rate 1")))
    first, *_, last = (row.get("validation/return") for row in RUN.rows())
    assert first > last
    split = RUN.settings().environments[0]["validation"]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    # The run brings its instructions and its limits.
    task = f"{DATA.replace('=', '=../')} --env top_k=1 --env max_searches=1 --split {split}"
    agents = "--agent ../run,dtype=float32 --agent ../run,dtype=float32,checkpoint=last"
    succeed(convsearch(f"bench {task} {agents} --out b"))
    scored = json.loads(Path("b/results.json").read_text())["agents"]
    assert [each["metrics"]["return"] for each in scored] == pytest.approx([first, last])


def test_interrupted_runs_end_in_a_new_process_as_unbroken_ones_do(convsearch, monkeypatch):
    turns = sum(len(each["turns"]) for each in conversations()[:2])
    schedule = f"--split all[:3] --steps 6 --validate-every 4 --turns-per-step {turns // 3}"
    assert turns < 4 * (turns // 3) < 2 * turns
    runs = {
        name: training(f"{recipe} {schedule} --sample-every 1 --decay-share 0.5")
        for name, recipe in {
            "grpo": "convagent --group-size 4",
            "ppo": "convagent --algorithm ppo --group-size 1 --lora-rank 2 --epochs 2",
            "sft": "sft --teacher random",
        }.items()
    }
    for name, command in runs.items():
        succeed(convsearch(f"{command} --out straight-{name}"))
    batch = Tasks.batch

    def interrupt_the_last_step(tasks, seed, step, size):
        if step == 5:
            raise KeyboardInterrupt
        return batch(tasks, seed, step, size)

    monkeypatch.setattr(Tasks, "batch", interrupt_the_last_step)
    for name, command in runs.items():
        assert convsearch(f"{command} --out {name}").status == 130
        assert RunFolder(Path(name)).load("last").step == 4

    script = (
        "import sys; from convsearch_cli.main import main;"
        "sys.exit(max(main(command.split()) for command in sys.argv[1:]))"
    )
    commands = [f"{command} --out {name} --resume" for name, command in runs.items()]
    output_of(start_python("-c", script, *commands))
    for name in runs:
        resumed, straight = (outcome_of(Path(each)) for each in (name, f"straight-{name}"))
        assert resumed == straight
        assert any(row["gradient_norm"] for row in resumed["log"][5:])


def outcome_of(folder):
    log = [
        {key: value for key, value in row.items() if not key.endswith("seconds")}
        for row in RunFolder(folder).rows()
    ]
    return {"log": log, **{path.name: path.read_bytes() for path in folder.glob("*.safetensors")}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convagent --model ./absent", "There is no folder absent"),
        ("convagent --model nobody/nothing", "Check the name, the connection"),
        ("convagent --model .", "Check the files in that folder"),
        ("convagent --group-size 1", "Give group_size 2 or more"),
        ("convagent --temperature 0", "above 0"),
        ("convagent --dtype float16", "Give auto or bfloat16 or float32"),
        ("convagent --gae-lambda 0.9", "gae_lambda has no effect on grpo"),
        ("chatr1 --divide-by-spread false", "divide_by_spread has no effect on ppo"),
        ("convagent --context 8", "Raise context"),
        ("convagent --out warm --resume", "would overwrite the model"),
        ("convagent --out untrained --resume", "choose another --out"),
        ("sft --teacher nobody", "Unknown agent"),
        ("sft --reference-replies true", "Give a teacher too"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(convsearch, arguments, message):
    assert message in refusal(convsearch(training(arguments)))
    assert not RUN.path.exists()


def test_a_model_that_cannot_be_used_is_explained(convsearch):
    def explained(message):
        assert message in refusal(convsearch(training("sft --model untrained")))

    Path("untrained/chat_template.jinja").unlink()
    explained("has no chat template")
    weights = Path("untrained/model.safetensors")
    torch.save(load_file(weights), "untrained/pytorch_model.bin")
    weights.write_bytes(weights.read_bytes()[:-10])
    explained("Cannot load the model")
    weights.unlink()
    explained("model.safetensors")
    random_model("gemma2").save_pretrained("untrained")
    explained("cannot run here")


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("warm,checkpoint=latest", "Choose from: best, last"),
        ("warm,temperature=-1", "at least 0"),
        ("warm,context=0", "at least 1"),
        ("warm,own_prompt=no", "Choose from: true, false"),
        ("warm,top_p=0.9", "top_p"),
        ("model,model=untrained,checkpoint=last", "is no run"),
    ],
)
def test_a_mistake_in_an_agent_s_options_gets_one_line(convsearch, agent, message):
    assert message in refusal(convsearch(f"bench {DATA} --agent {agent} --out b"))


def test_a_compact_run_is_no_stage_of_a_pipeline(convsearch):
    settings = Path("warm/run.json")
    settings.write_text(settings.read_text().replace('"sft"', '"compact"'))
    result = convsearch(f"bench {DATA} --agent pipeline,rewriter=warm --out b")
    assert "is a compact run" in refusal(result)


def spy_on(monkeypatch, owner, method):
    said, right = [], getattr(owner, method)

    def record(*arguments):
        said.extend(replies := right(*arguments))
        return replies

    monkeypatch.setattr(owner, method, record)
    return said


def test_runs_serve_as_the_stages_of_a_pipeline(convsearch, monkeypatch):
    said = spy_on(monkeypatch, LocalAgent, "act")
    agent = "pipeline,rewriter=warm,generator=warm"
    flags = "--split all[:1] --allow-train-overlap"
    succeed(convsearch(f"bench {DATA} {TASK} {flags} --agent {agent} --out b"))
    turns = lines_of("b/turns.jsonl")
    assert len(said) == 2 * len(turns)
    for turn, rewrite in zip(turns, said[::2], strict=True):
        assert turn["searches"][0]["query"] in (str(rewrite) + turn["question"])
    assert any(turn["searches"][0]["query"] != turn["question"] for turn in turns)


def test_a_model_s_folder_plays_the_user(convsearch, monkeypatch):
    said = spy_on(monkeypatch, LocalChat, "complete")
    user = "--env user=model,model=warm,max_tokens=6"
    succeed(convsearch(f"bench {DATA} {user} --agent oracle --out b"))
    queries = [each["query"] for turn in lines_of("b/turns.jsonl") for each in turn["searches"]]
    assert said
    assert any(query.endswith(said[0].strip()) for query in queries)
