"""`convsearch bench`: its table, its files and its messages."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from convsearch_agents import QuestionAgent
from convsearch_agents.loading import name_and_options, source_digest
from convsearch_cli.main import main
from convsearch_env.evaluation import evaluate_on
from data_support import (
    CONVERSATIONS,
    CUSTOM,
    INSCIT,
    MTRAG,
    MTRAG_UN,
    PASSAGES,
    TOPIOCQA,
    custom_driver,
    inscit,
    inscit_label,
    inscit_turn,
    mtrag_task,
    output_of,
    start_python,
    write,
    write_lines,
)

ROOT = Path(__file__).parents[1]
OWN_DATA = f"{CUSTOM} --env dataset=c.jsonl --env corpus=p.jsonl"
OWN_AGENTS = """
from convsearch_env import Action

class Says:
    def __init__(self, text="nothing", times=1, seed=None):
        self.text = f"{text * times} {seed}"

    def act(self, states):
        return [Action.answer(self.text)] * len(states)

class Fails:
    def __init__(self, interrupt=False):
        self.error = KeyboardInterrupt() if interrupt else ZeroDivisionError("the agent's own bug")

    def act(self, states):
        raise self.error

def rewrite(state):
    return state.question

class Mute:
    def act(self, states):
        return [None] * len(states)
"""


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds own data and own agents."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("COLUMNS", "80")
    write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    write_lines(tmp_path / "p.jsonl", PASSAGES)
    write_lines(tmp_path / "bad.jsonl", [CONVERSATIONS[0], {"turns": [{"question": "Who?"}]}])
    write(tmp_path / "own_agents.py", OWN_AGENTS)

    def run(arguments):
        status = main(["bench", *arguments.split()])
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    yield run
    sys.modules.pop("own_agents", None)


def saved(folder="out"):
    lines = Path(folder, "turns.jsonl").read_text(encoding="utf-8").splitlines()
    return json.loads(Path(folder, "results.json").read_bytes()), list(map(json.loads, lines))


def names(results):
    return [agent["name"] for agent in results["agents"]]


def test_the_default_run_scores_every_baseline_even_on_an_ascii_terminal(tmp_path):
    arguments = "-m", "convsearch_cli", "bench", "--split", "test[:5]"
    table = output_of(start_python(*arguments, cwd=tmp_path, PYTHONIOENCODING="ascii", COLUMNS=80))
    (folder,) = (tmp_path / "runs").iterdir()
    results, turns = saved(folder)
    plain, gold = (
        ["random", "stopwords", "question", "last-exchange", "history", "word-salad"],
        ["gold-rewrite", "oracle"],
    )
    assert names(results) == plain + gold
    assert [agent["name"] for agent in results["agents"] if agent["uses_gold"]] == gold
    assert len(turns) == 8 * results["agents"][0]["turns"]
    for text in (
        "gold-rewrite*",
        "oracle*",
        "* Uses gold",
        "Synthetic data",
        "A sample: 5 of",
        folder.name,
    ):
        assert text in table


def test_the_table_and_both_files_agree_with_evaluate(bench, tmp_path):
    run = bench(f"{OWN_DATA} --agent stopwords --agent question --env top_k=1 --seed 4 --out out")
    results, turns = saved()
    expected = evaluate_on(QuestionAgent(), custom_driver(tmp_path, top_k=1))
    assert (run.status, results["format_version"], results["corpus_size"]) == (0, 1, 3)
    assert (
        results["settings"].items()
        >= {"env_id": CUSTOM, "split": "all", "top_k": 1, "seed": 4}.items()
    )
    assert results["agents"][1] == {
        "name": "question",
        "turns": 4,
        "judged_turns": 3,
        "uses_gold": False,
        "metrics": dict(expected),
        "absent": {},
        "source": source_digest("question"),
        "trec_run": "trec/2-question.run",
    }
    assert [turn["scores"] for turn in turns[4:]] == [turn.scores for turn in expected.turns]
    last = turns[-1]
    assert (last["format_version"], last["agent"], last["turn_id"]) == (1, "question", "river:1")
    assert [step["kind"] for step in last["steps"]] == ["search", "answer"]
    assert [hit["id"] for hit in last["searches"][0]["hits"]] == last["gold"]["passage_ids"]
    (row,) = (line.split() for line in run.out.splitlines() if line.startswith("question"))
    assert row[1:4] == [f"{100 * expected[name]:.1f}" for name in ("F1", "EM", "nDCG@3")]


def test_the_table_names_the_domain_and_explains_absent_metrics(bench, tmp_path):
    write_lines(tmp_path / MTRAG_UN, [mtrag_task()])
    run = bench(f"{MTRAG}@un[:1] --env data_dir=. --env domain=govt --env corpus=p.jsonl --out out")
    assert f"{MTRAG} un[:1] govt: 1 turn, 3 passages" in run.out
    assert "Ranking metrics are absent: no passage" in run.out
    agent = saved()[0]["agents"][0]
    assert "RR" in agent["absent"]
    assert "RR" not in agent["metrics"]


def test_an_own_agent_takes_options_and_the_seed(bench):
    agents = "--agent own_agents:Says,text=ha,times=2 --agent own_agents.py:Says,seed=9"
    assert bench(f"{OWN_DATA} {agents} --seed 4 --out out").status == 0
    assert {turn["agent"]: turn["prediction"] for turn in saved()[1]} == {
        "own_agents:Says,text=ha,times=2": "haha 4",
        "own_agents.py:Says,seed=9": "nothing 9",
    }


def test_agents_are_listed_labelled_and_set_beside_the_baselines(bench):
    assert bench(f"{OWN_DATA} --agent own_agents:Says,label=1e-4 baselines --out out").status == 0
    assert names(saved()[0])[:3] == ["1e-4", "random", "stopwords"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--agent question,label=a random,label=a", "a is named twice"),
        ("--agent question,label=", "is empty"),
        (f"--agent question {CUSTOM}", "Write the id before --agent"),
        ("--agent own_agents:rewrite", "write pipeline,rewriter=own_agents:rewrite"),
    ],
)
def test_a_slip_among_the_agents_is_explained_and_leaves_no_folder(bench, arguments, message):
    run = bench(f"{OWN_DATA} {arguments} --out new/deep/out")
    assert message in run.err
    assert not Path("new").exists()


def test_a_comma_in_an_existing_path_starts_no_option(bench):
    write(Path("runs/lr=1,seed=2/a,b.py"), "")
    folder, file = "runs/lr=1,seed=2", "runs/lr=1,seed=2/a,b.py"
    assert name_and_options(f"{folder},reader=true") == (folder, {"reader": True})
    assert name_and_options(f"{file}:A,x={file},y=1") == (f"{file}:A", {"x": file, "y": 1})
    assert name_and_options("runs/lr=1,seed=3") == ("runs/lr=1", {"seed": 3})


def test_the_example_runs_alone_and_as_an_agent(bench, tmp_path, monkeypatch):
    assert "nDCG@3: 0." in output_of(start_python(ROOT / "examples/own_agent.py"))
    monkeypatch.chdir(ROOT)
    agent = "examples.own_agent:RecentTurnsAgent,exchanges=2"
    assert bench(f"--split test[:3] --agent {agent} --out {tmp_path}").status == 0
    assert saved(tmp_path)[0]["agents"][0]["metrics"]["RR"] > 0


# The output folder


def test_an_earlier_run_is_never_overwritten(bench):
    bench(f"{OWN_DATA} --agent question --out out")
    before = saved()
    run = bench(f"{OWN_DATA} --agent random --out out")
    assert (run.status, saved()) == (2, before)
    assert "holds an earlier run" in run.err


def test_finished_agents_are_kept_when_a_later_one_fails(bench, capsys):
    with pytest.raises(ZeroDivisionError):
        bench(f"{OWN_DATA} --agent question --agent own_agents:Fails --out out")
    results, turns = saved()
    assert (names(results), len(turns)) == (["question"], 4)
    assert "Go on with --resume --out out" in capsys.readouterr().err


def test_a_run_that_saved_nothing_leaves_its_folder_free(bench):
    assert bench(f"{OWN_DATA} --agent own_agents:Fails,interrupt=true --out out").status == 130
    assert not Path("out").exists()
    assert bench(f"{OWN_DATA} --agent question --out out").status == 0


def test_a_users_own_file_is_never_overwritten(bench, tmp_path):
    write(tmp_path / "out/report.html", "mine")
    assert "would overwrite out/report.html" in bench(f"{OWN_DATA} --resume --out out").err
    assert Path("out/report.html").read_text() == "mine"


def test_trec_files_give_the_same_scores_in_ir_measures_though_ids_hold_spaces(bench, tmp_path):
    import ir_measures

    turns = [
        inscit_turn(inscit_label(evidence=["Glass Harbor:3"]), context=["harbor text"]),
        inscit_turn(
            inscit_label(evidence=["Tin Bridge:1", "Ull\u00a0River:2"]), context=["a", "b", "tin"]
        ),
        inscit_turn(inscit_label(evidence=["Ull:9"]), context=["a", "b", "tin", "c", "zzz"]),
    ]
    inscit(tmp_path, turns)
    bench(f"{INSCIT} --env data_dir=. --env corpus=pooled --agent question --out out")
    (agent,) = saved()[0]["agents"]
    measures = [ir_measures.nDCG @ 3, ir_measures.RR, ir_measures.Success @ 20]
    found = ir_measures.calc_aggregate(
        measures,
        list(ir_measures.read_trec_qrels("out/trec/qrels.txt")),
        list(ir_measures.read_trec_run(f"out/{agent['trec_run']}")),
    )
    assert 0 < agent["metrics"]["nDCG@3"] < 0.6
    assert found == pytest.approx({each: agent["metrics"][str(each)] for each in measures})


# Mistakes


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        (TOPIOCQA, "topiocqa_valid.jsonl is missing", "Get it from https://"),
        ("ConvSearch-Topiocqa-v0", "Unknown environment", f"Did you mean '{TOPIOCQA}'"),
        (CUSTOM, "needs dataset=", "a JSON Lines or CSV file"),
        (f"{OWN_DATA} --env dataset=bad.jsonl", "bad.jsonl, line 2, turn 1", "Add them"),
        (f"{OWN_DATA} --env dataset=none.jsonl", "There is no file", "Check the path"),
        (f"{OWN_DATA} --env topk=5", "Unknown argument 'topk'", "Did you mean 'top_k'"),
        (f"{OWN_DATA} --env top_k=many", "'many'", "a whole number"),
        (f"{OWN_DATA} --env top_k", "Cannot read the option", "KEY=VALUE"),
        (f"{OWN_DATA} --env env_id=x", "env_id is no argument", "without --env"),
        (f"{OWN_DATA} --env render_mode=human", "renders nothing", "Leave out"),
        (f"{OWN_DATA} --split dev", "Unknown Custom split", "Choose from: all"),
        (f"{OWN_DATA} --resume", "goes on in a folder", "--out"),
        (f"{OWN_DATA} --batch-size 0", "batch_size", "at least 1"),
        (f"{OWN_DATA} --agent histroy", "Unknown agent", "Did you mean 'history'"),
        (f"{OWN_DATA} --agent random --agent random", "named twice", "Remove one"),
        (f"{OWN_DATA} --agent random,sed=1", "'sed'", "KEY=VALUE"),
        (f"{OWN_DATA} --agent no_such_module:Agent", "Cannot import", "Install it"),
        (f"{OWN_DATA} --agent own_agents:Say", "Unknown name", "Did you mean 'Says'"),
        (f"{OWN_DATA} --agent own_agents:Mute", "gave NoneType", "Return text or an Action"),
        (f"{OWN_DATA} --out c.jsonl", "is a file", "Give --out a folder"),
        (f"{OWN_DATA} --out c.jsonl/out", "Cannot write to", "Choose another --out"),
    ],
)
def test_a_mistake_gives_one_message_with_cause_and_remedy(bench, arguments, cause, remedy):
    run = bench(arguments)
    (message,) = run.err.strip().splitlines()
    assert (run.status, run.out.strip()) == (2, "")
    assert cause in message
    assert remedy in message
    assert not list(Path().rglob("turns.jsonl"))


def test_help_imports_neither_numba_nor_torch():
    script = (
        "import atexit, sys; from convsearch_cli.main import main;"
        "atexit.register(lambda: print({'numba', 'torch'} & set(sys.modules)));"
        "main(['bench', '--help'])"
    )
    output = output_of(start_python("-c", script))
    assert "--agent" in output
    assert output.endswith("set()\n")
