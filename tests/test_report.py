"""`convsearch report`: its statistics, what it refuses, and its tables."""

import csv
import io
import json
import re
from html import unescape
from statistics import stdev
from types import SimpleNamespace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from convsearch_agents import QuestionAgent, RandomAgent
from convsearch_cli.main import main
from convsearch_env import Action, DataError, Hit, OptionError
from convsearch_env.report import Comparison, formatted
from convsearch_env.report.statistics import Resampling
from data_support import (
    CONVERSATIONS,
    INSCIT,
    INSCIT_DEV,
    PASSAGES,
    FixedRetriever,
    Scripted,
    inscit_label,
    inscit_turn,
    write,
)
from report_support import MARKUP, quiz, right_on, save_run

QUESTION = {"question": QuestionAgent()}


def test_an_interval_counts_conversations_and_not_their_turns(tmp_path):
    half = {"half": right_on(range(50))}
    single, repeated = (
        Comparison.of([save_run(tmp_path / str(n), half, dataset=quiz(100, n))]).estimates["half"]
        for n in (1, 8)
    )
    # The standard error of a half among 100 is 0.05.
    assert single["F1"][:3] == pytest.approx((0.5, 0.402, 0.598), abs=0.015)
    assert repeated["F1"] == single["F1"]


def test_p_values_are_the_sign_tests_and_holm_corrects_each_column(tmp_path):
    agents = {
        name: right_on(range(20 + gain))
        for name, gain in {"a": 0, "b": 3, "c": 6, "same": 0}.items()
    }
    comparison = Comparison.of([save_run(tmp_path, agents, dataset=quiz(40, 3))], baseline="a")
    b, c, same = (comparison.tests()[name]["F1"] for name in ("b", "c", "same"))
    assert (b.p, c.p, same.p) == pytest.approx((2 / 2**3, 2 / 2**6, 1), rel=0.15)
    assert (c.p_holm, b.p_holm, same.p_holm) == pytest.approx((3 * c.p, 2 * b.p, 1))
    assert (c.difference, same.low, same.high) == pytest.approx((0.15, 0, 0))
    # Paired, the gain is clear, although the two intervals overlap.
    assert c.low > 0
    assert comparison.estimates["c"]["F1"].low < comparison.estimates["a"]["F1"].high
    assert comparison.tests()["a"] == {}


def test_equal_agents_differ_no_more_often_than_the_level_allows(tmp_path):
    draw = np.random.default_rng(0)
    agents = {str(n): right_on(np.flatnonzero(draw.random(30) < 0.5)) for n in range(60)}
    comparison = Comparison.of([save_run(tmp_path, agents, dataset=quiz(30, 2))])
    resampling = Resampling([[entry.members[0].turns] for entry in comparison.entries])
    p_values = [resampling.p_values(n, n + 1)["F1"] for n in range(0, 60, 2)]
    assert sum(p < 0.05 for p in p_values) <= 3
    assert min(p_values) < 0.5


def test_every_metric_is_resampled_as_it_is_scored(tmp_path):
    labels = inscit_label(), inscit_label("clarification", "Which founder of it do you mean?")
    turns = [inscit_turn(labels[0]), inscit_turn(labels[1], context=["a", "b", "harbor"])]
    write(tmp_path / INSCIT_DEV, json.dumps({name: {"turns": turns} for name in "abc"}))
    agent = Scripted("?", Action.search("text"), Action.clarify("Which founder of it then?"), "?")
    arguments = {"split": "dev", "corpus": "pooled", "data_dir": tmp_path}
    run = save_run(tmp_path / "out", {"a": agent}, env_id=INSCIT, **arguments)
    estimates = Comparison.of([run]).estimates["a"]
    assert all(estimates[key].mean for key in ("BLEU", "action_macro_F1", "invalid_rate"))
    del estimates["answer_precision"]  # of no turns
    for estimate in estimates.values():
        assert (estimate.low, estimate.high) == pytest.approx((estimate.mean,) * 2)


def test_seeds_are_one_row_by_name_or_by_group(tmp_path):
    runs = [
        save_run(
            tmp_path / str(seed),
            {"a": right_on(range(seed)), f"runs/b-{seed}": right_on(range(9))},
            seed,
            dataset=quiz(10),
        )
        for seed in (1, 2, 6)
    ]
    comparison = Comparison.of(runs, groups={"B": "runs/b-*"}, baseline="a")
    estimate = comparison.estimates["a"]["F1"]
    assert comparison.names == ["a", "B"]
    assert (estimate.mean, estimate.spread) == pytest.approx((0.3, stdev([0.1, 0.2, 0.6])))
    assert "| a (3 runs) | 30.0 ± 26.5 (" in formatted(comparison, "markdown")
    assert "| B (3 runs) | 90.0 ± 0.0 (" in formatted(comparison, "markdown")
    assert estimate.low == 0


def of_seeds(folder, ours, theirs):
    """Two systems, whose runs are each right on that many of 200 conversations."""
    systems = {"ours": ours, "theirs": theirs}
    agents = {
        f"{name} {seed}": right_on(range(count))
        for name, counts in systems.items()
        for seed, count in enumerate(counts)
    }
    run = save_run(folder, agents, dataset=quiz(200))
    return Comparison.of([run], groups={name: f"{name} *" for name in systems}, baseline="theirs")


def test_one_lucky_seed_makes_no_difference_and_a_steady_gain_does(tmp_path):
    lucky = of_seeds(tmp_path / "a", [100, 100, 160], [100, 99, 101]).tests()["ours"]["F1"]
    steady = of_seeds(tmp_path / "b", [119, 120, 121], [100, 99, 101]).tests()["ours"]["F1"]
    assert (lucky.difference, steady.difference) == pytest.approx((0.1, 0.1))
    # Student's test of these three runs: t = 1 with 2 degrees of freedom.
    assert lucky.p == pytest.approx(0.423, abs=0.03)
    assert (lucky.low, lucky.high) == pytest.approx((0.1 - 0.43, 0.1 + 0.43), abs=0.07)
    assert steady.p < 0.01
    assert steady.low > 0


def test_other_environments_are_no_seeds_and_other_rewards_have_no_common_return(tmp_path):
    runs = save_run(tmp_path / "a", QUESTION), save_run(tmp_path / "b", QUESTION, top_k=1)
    assert Comparison.of(runs).names == ["question (top_k=3)", "question (top_k=1)"]
    other = Comparison.of([runs[0], save_run(tmp_path / "c", QUESTION, reward="search-r1")])
    assert [key for key in other.metrics if "return" in key] == []
    assert "different rewards" in " ".join(other.caveats)


@pytest.mark.parametrize(
    ("arguments", "what"),
    [
        ({"split": "all[:1]"}, "data"),
        ({"dataset": json.loads(json.dumps(CONVERSATIONS).replace("Eels", "Cod"))}, "data"),
        ({"corpus": PASSAGES[:2]}, "corpus"),
        ({"corpus": [*PASSAGES[:2], PASSAGES[2] | {"text": "Cod."}]}, "corpus"),
    ],
)
def test_runs_on_other_data_or_corpora_are_not_paired(tmp_path, arguments, what):
    runs = save_run(tmp_path / "a", QUESTION), save_run(tmp_path / "b", QUESTION, **arguments)
    with pytest.raises(DataError, match=f"differ in their {what}"):
        Comparison.of(runs)


def test_a_corpus_that_cannot_be_checked_and_an_absent_metric_are_said(tmp_path):
    own = save_run(tmp_path / "b", {"own": QuestionAgent()}, retriever=FixedRetriever("x"))
    comparison = Comparison.of([save_run(tmp_path / "a", QUESTION), own], baseline="question")
    assert "RR" not in comparison.estimates["own"].keys() | comparison.tests()["own"].keys()
    for kind in ("markdown", "latex", "csv"):
        assert "corpora may differ" in formatted(comparison, kind)
        assert "Ranking metrics are absent" in formatted(comparison, kind)


def test_a_baseline_that_two_folders_share_is_one_run(tmp_path):
    (entry,) = Comparison.of([save_run(tmp_path / name, QUESTION) for name in "ab"]).entries
    assert len(entry.members) == 1


def test_resamples_without_a_rare_action_say_nothing_of_its_recall(tmp_path):
    dataset = [*quiz(20), {"id": "x", "turns": [{"question": "?", "actions": ["noanswer"]}]}]
    run = save_run(tmp_path, {"a": Scripted(Action.noanswer())}, dataset=dataset)
    estimates = Comparison.of([run]).estimates["a"]
    assert estimates["noanswer_recall"][:3] == (1, 1, 1)
    assert estimates["answer_precision"][:3] == (0, None, None)


@pytest.mark.parametrize("score", [np.float32(1), float("nan")])
def test_any_score_of_an_own_retriever_can_be_saved(tmp_path, score):
    own = SimpleNamespace(search=lambda queries, k: [[Hit("p1", "", "A.", score)]] * len(queries))
    run = save_run(tmp_path, QUESTION, retriever=own)
    assert Comparison.of([run]).estimates["question"]["RR"].mean == pytest.approx(1 / 3)


@pytest.mark.parametrize("count", [6, 30])
def test_a_table_of_few_conversations_says_that_its_intervals_are_too_narrow(tmp_path, count):
    comparison = Comparison.of([save_run(tmp_path, QUESTION, dataset=quiz(count))])
    assert ("too narrow" in comparison.method) == (count == 6)


def test_one_conversation_has_no_interval(tmp_path):
    estimate = Comparison.of([save_run(tmp_path, QUESTION, split="all[:1]")]).estimates["question"]
    assert estimate["F1"][1:] == (None, None, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a ./a", "named twice"),
        (".", "has no results.json"),
        ("a --baseline questoin", "Did you mean 'question'"),
        ("a --metric ndcg@3", "Choose from: F1"),
        ("a --group x=y*", "No agent matches"),
        ("a --group question=r*", "name of another agent"),
        ("a --group x", "NAME=PATTERN"),
        ("a --out a.xlsx", "Choose from: .md"),
    ],
)
def test_a_mistake_is_explained(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(save_run(tmp_path / "a", QUESTION | {"random": RandomAgent()}).parent)
    assert main(["report", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_later_format_and_lost_turns_are_refused(tmp_path):
    run = save_run(tmp_path, QUESTION)
    write(run / "turns.jsonl", (run / "turns.jsonl").read_text().partition("\n")[2])
    with pytest.raises(DataError, match="lacks turns of question"):
        Comparison.of([run])
    write(run / "results.json", '{"format_version": 2}')
    with pytest.raises(DataError, match="has format 2"):
        Comparison.of([run])
    with pytest.raises(OptionError, match="no run"):
        Comparison.of([])


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    names = ["=1+1", " @x", MARKUP]
    run = save_run(tmp_path, {name: RandomAgent(seed) for seed, name in enumerate(names)})

    def printed(kind, width=300):
        monkeypatch.setenv("COLUMNS", str(width))
        assert main(["report", str(run), "--format", kind, "--baseline", MARKUP]) == 0
        return capsys.readouterr().out

    return printed


SHOWN = MARKUP.replace("\x1b", "\ufffd")


def test_the_terminal_shows_markup_as_text_and_folds_no_figure(report):
    assert SHOWN in report("terminal")
    figures = [sorted(re.findall(r"\S+, -?\d+\.\d+", report("terminal", n))) for n in (50, 300)]
    assert figures[0] == figures[1]
    assert len(figures[0]) == 18


def test_markdown_renders_markup_as_text(report):
    page = MarkdownIt().enable("table").render(report("markdown"))
    assert unescape(re.findall(r"<tr>\n<td>(.*?)</td>", page)[2]) == SHOWN
    assert "<img" not in page


def test_latex_has_no_command_or_column_from_a_name(report):
    row = report("latex").splitlines()[11]
    assert row.startswith(
        r"\textless{}img src=x onerror=alert(1)\textgreater{}\textless{}/script\textgreater{}"
        r"{[}red{]}\textbackslash{}input\{x\} \$a\_b\$ \& 5\% \textbar{} {*}c{*}"
    )
    assert len(re.findall(r"(?<!\\)&", row)) == 6


def test_csv_has_no_formula_and_keeps_negative_numbers(report):
    rows = list(csv.DictReader(io.StringIO(report("csv"))))
    assert {row["agent"] for row in rows} == {"'=1+1", "' @x", SHOWN}
    assert min(float(row["difference"] or 0) for row in rows) < 0


@pytest.mark.parametrize(
    ("name", "start"), [("a.md", "Conv"), ("b/a.TEX", "%"), ("a.html", "<!doc")]
)
def test_a_files_ending_chooses_the_format(tmp_path, name, start):
    assert main(["report", str(save_run(tmp_path, QUESTION)), "--out", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_text("utf-8").startswith(start)


def test_a_file_is_replaced_only_if_asked(tmp_path):
    (notes := tmp_path / "notes.md").write_text("mine")
    command = ["report", str(save_run(tmp_path, QUESTION)), "--out", str(notes)]
    assert (main(command), notes.read_text()) == (2, "mine")
    assert (main([*command, "--overwrite"]), notes.read_text()[:4]) == (0, "Conv")


def test_seeds_are_tested_on_the_gap_that_the_table_shows(tmp_path):
    """Each seed has the baseline's macro-F1, though their pooled counts have a higher one."""
    turns = [{"question": "q", "answers": ["x"]}, {"question": "r", "actions": ["noanswer"]}]
    always = [
        SimpleNamespace(act=lambda states, action=action: [action] * len(states))
        for action in (Action.answer("x"), Action.noanswer())
    ]
    agents = {"base": always[0], **{f"seed{number}": always[number % 2] for number in range(4)}}
    run = save_run(tmp_path, agents, dataset=[{"turns": turns}] * 40)
    comparison = Comparison.of([run], groups={"all": "seed*"}, baseline="base")
    test = comparison.tests()["all"]["action_macro_F1"]
    assert (test.difference, test.p) == (pytest.approx(0), 1)
