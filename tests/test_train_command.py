"""`convsearch train compact` and `convsearch demo`, and `convsearch bench` on a run."""

import json
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from convsearch_agents import demo
from convsearch_agents.training.runs import RunFolder
from convsearch_cli.main import main
from data_support import output_of, start_python
from env_support import CUSTOM
from training_support import SHORT, SYNTHETIC, conversations, own_environment

OWN_DATA = f"{CUSTOM} --env dataset=c.jsonl --env corpus=p.jsonl"
FLAGS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SHORT.items())
TRAIN = f"train compact {OWN_DATA} {FLAGS} --out run"
RUN = RunFolder(Path("run"))


@pytest.fixture
def convsearch(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds own data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    own_environment(tmp_path)

    def run(arguments):
        status = main(arguments.split())
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run


def refusal(result):
    (message,) = result.err.strip().splitlines()
    assert result.status == 2
    return message


def test_a_killed_run_resumes_to_the_same_weights_and_log(convsearch):
    command = f"{TRAIN} --steps 30 --turns-per-step 10 --validate-every 3"
    # After step 7 there is a checkpoint of step 6, and a row that the resumed run must drop.
    assert 30 < sum(len(each["turns"]) for each in conversations()[:-1]) < 60
    with start_python("-m", "convsearch_cli", *command.split()) as process:
        while process.poll() is None and len(RUN.rows()) < 8:
            time.sleep(0.005)
        process.kill()
        errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors
    assert 6 <= RUN.load("last").step < 30

    assert "Resuming after step" in convsearch(f"{command} --resume").err
    assert convsearch(f"{command} --out straight").status == 0
    for name in ("best.safetensors", "last.safetensors"):
        assert Path("run", name).read_bytes() == Path("straight", name).read_bytes()
    resumed, straight = (
        [row | {"rollouts_per_second": None} for row in RunFolder(Path(name)).rows()]
        for name in ("run", "straight")
    )
    assert resumed == straight


def test_a_run_on_own_data_logs_for_tensorboard_and_bench_loads_it(convsearch):
    trained = convsearch(f"{TRAIN} --tensorboard")
    assert "step    3  held out: return" in trained.err
    assert "bench ConvSearch-Custom-v0@HELD_OUT_SPLIT --env=dataset=" in trained.out
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in events.Scalars("train/return")] == [1, 2, 3]
    assert [event.step for event in events.Scalars("validation/return")] == [0, 2, 3]

    held_out = f"{OWN_DATA} --split {RUN.settings().environments[0]['validation']}"
    assert convsearch(f"bench {held_out} --agent run --agent run,checkpoint=last --out b").out
    agents = json.loads(Path("b/results.json").read_text())["agents"]
    assert [agent["metrics"]["return"] for agent in agents] == pytest.approx(
        [RUN.load("best").best_return, RUN.rows()[-1]["validation/return"]]
    )
    for agent, message in {
        "run,checkpoint=latest": "Choose from: best, last",
        "run,checkpiont=last": "checkpiont",
        "run,reader=./absent": "There is no folder absent",
        "b": "has no run.json",
        "absent": "a run's folder",
    }.items():
        assert message in refusal(convsearch(f"bench {OWN_DATA} --agent {agent}"))


def test_several_environments_have_their_own_splits(convsearch):
    ids = f"{CUSTOM}@all[:3] {OWN_DATA} --split all[3:]"
    assert convsearch(f"train compact {ids} {FLAGS} --validation-share 0.1 --out run").status == 0
    assert [(each["split"], each["validation"]) for each in RUN.settings().environments] == [
        ("all[:3]", "all[2:3]"),
        ("all[3:]", "all[7:8]"),
    ]


def test_flags_come_before_the_config_file_in_either_spelling(convsearch):
    Path("c.toml").write_text(
        'learning-rate = 0.5\npair_decay = 3\nweight-decay = 1\nkl = 0.25\ncredit = "trajectory"\n'
    )
    flags = "--learning-rate .01 --pair-decay 2e0 --divide-by-spread False"
    assert convsearch(f"{TRAIN} {flags} --config c.toml").status == 0
    expected = {
        **SHORT,
        **{"learning_rate": 0.01, "pair_decay": 2, "divide_by_spread": False},
        **{"weight_decay": 1, "kl": 0.25, "credit": "trajectory"},
    }
    assert {name: RUN.settings().config[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        ("--steps 0", "", "steps cannot be '0'. Give a whole number, at least 1."),
        ("--steps 2.5", "", "Give a whole number"),
        ("--steps many", "", "Give a whole number"),
        ("--group-size 1", "", "at least 2"),
        ("--kl nan", "", "Give a finite number"),
        ("--learning-rate inf", "", "Give a finite number, above 0."),
        ("--validation-share 10%", "", "above 0 and below 1"),
        ("--algorithm dpo", "", "Give grpo or ppo."),
        ("--divide-by-spread maybe", "", "Give true or false."),
        ("--gae-lambda 1", "", "gae_lambda has no effect on grpo"),
        ("--algorithm ppo --divide-by-spread false", "", "choose the algorithm grpo"),
        ("--credit trajectory --later-rewards 1", "", "choose the credit step"),
        ("--config absent.toml", "", "There is no file"),
        ("--config c.toml", "kl: 3", "Write it as TOML"),
        ("--config c.toml", "kl = nan", "Give a finite number"),
        ("--config c.toml", "kl = [1]", "Give a finite number"),
        ("--config c.toml", "epochs = true", "Give a whole number"),
        ("--config c.toml", "lerning_rate = 1", "Did you mean 'learning_rate'?"),
        ("--config c.toml --gae-lambda 1", "gae_lambda = 0\ngae-lambda = 0", "set twice"),
        ("--split all[:1]", "", "has one conversation"),
        ("--split dev", "", "Unknown Custom split"),
        ("--env episode=conversation", "", "Leave out episode="),
        ("--env top_k=0", "", "top_k must be"),
        ("--env reward=best", "", "Unknown reward"),
        ("--env dataset=absent.jsonl", "", "There is no file"),
        ("--out c.jsonl", "", "is a file"),
        ("--out c.jsonl/run", "", "Check the path"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(convsearch, arguments, config, message):
    Path("c.toml").write_text(config)
    assert message in refusal(convsearch(f"{TRAIN} {arguments}"))
    assert not RUN.path.exists()


def test_a_missing_tensorboard_gives_the_install_command_and_leaves_no_run(convsearch, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    assert 'pip install ".[tensorboard]"' in refusal(convsearch(f"{TRAIN} --tensorboard"))
    assert not RUN.path.exists()


@pytest.mark.usefixtures("convsearch")
def test_a_missing_torch_gives_the_install_command():
    script = (
        "import sys; from convsearch_cli.main import main;"
        "sys.modules['torch'] = None; sys.stderr = sys.stdout;"
        "print([main(command.split()) for command in sys.argv[1:]])"
    )
    output = output_of(start_python("-c", script, TRAIN, "demo", f"bench {OWN_DATA} --agent ."))
    assert output.count('pip install ".[agents]"') == 3
    assert output.endswith("[2, 2, 2]\n")


@pytest.mark.parametrize("command", ["train compact", "demo"])
def test_help_lists_the_hyperparameters_without_torch_or_numba(command):
    script = (
        "import atexit, sys; from convsearch_cli.main import main;"
        "atexit.register(lambda: print({'numba', 'torch'} & set(sys.modules))); main()"
    )
    output = output_of(start_python("-c", script, *command.split(), "--help"))
    assert "--group-size" in output
    assert output.endswith("set()\n")


def test_the_demo_goes_on_after_an_interruption_and_runs_through(convsearch, monkeypatch):
    # Small slices stand in for the splits, whose size alone would take most of a minute.
    train, bench = demo.train, demo.bench
    small = [(SYNTHETIC, {"split": "dev[:10]"})]
    monkeypatch.setattr(demo, "train", lambda _, *rest, **named: train(small, *rest, **named))

    def interrupt(*arguments, **named):
        raise KeyboardInterrupt

    def small_bench(env_id, agents, _, *rest, **named):
        return bench(env_id, agents, {"split": "test[:5]"}, *rest, **named)

    monkeypatch.setattr(demo, "bench", interrupt)
    assert convsearch("demo --steps 2 --out shown").status == 130
    monkeypatch.setattr(demo, "bench", small_bench)
    shown = convsearch("demo --steps 2 --out shown")
    for part in ("oracle*", "before", "right: clarify", "search:", "shown/compact/curve.png"):
        assert part in shown.out
    assert max(map(len, shown.out.splitlines())) <= 80
    assert json.loads(Path("shown/results.json").read_text())["agents"][-1]["name"] == "compact"
    assert Path("shown/compact/curve.png").is_file()
    assert "holds an earlier run" in refusal(convsearch("demo --steps 2 --out shown"))
