"""`convsearch play`."""

import io
import re
import sys

import pytest

from convsearch_cli.main import main
from data_support import CONVERSATIONS, PASSAGES, write, write_lines
from report_support import MARKUP

OWN_DATA = "--env dataset=c.jsonl --corpus p.jsonl"
ASKER = """
from convsearch_env import Action

class Asker:
    def act(self, states):
        (state,) = states
        if not state.steps:
            return [Action.clarify("Which one?")]
        return [Action.answer(f"{state.searches[0].hits[0].id} after {len(state.history)}")]
"""


@pytest.fixture
def play(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("COLUMNS", "300")
    write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    write_lines(tmp_path / "p.jsonl", PASSAGES)

    def run(arguments, *typed, status=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in typed)))
        assert main(["play", *arguments.split()]) == status
        return "".join(capsys.readouterr())

    return run


def assert_in_order(said, *texts):
    for text in texts:
        assert text in said
        said = said.partition(text)[2]


def test_a_person_plays_and_sees_each_reward(play):
    typed = [
        "serach x",
        "",
        "Search harbor",
        "<answer>Mara Vell</answer>",
        "clarify town or bridge?",
    ]
    assert_in_order(
        play(f"{OWN_DATA} --episode harbor", *typed, "answer", "skip", "noanswer"),
        "User: Who founded Glass Harbor?",
        "Type search QUERY, answer TEXT, clarify QUESTION, noanswer",
        "[3 searches, 6 steps]",
        "1. Glass Harbor: Mara Vell founded the town.",
        "Reward +0.500 (ig +0.500)",
        "Reward +1.500 (outcome +1.000, mia +0.500)",
        "Reference: Mara Vell",
        "User: When did it open?",
        "The user replied: The bridge",
        "Invalid action: the answer is empty",
        "Episode river",
        "Reward -0.250",
        "Turns: 2. Mean return: 0.875.",
    )


def test_a_person_asks_an_agent_about_a_folder(play, tmp_path):
    write(tmp_path / "docs/ull.md", "# Ull\nIt is cold. Eels live in this river.")
    said = play("--corpus docs --agent question", "What lives in the river?", "quit", "unread")
    assert_in_order(said, "searched: What lives", "ull.md#1", "Agent: Eels live in this river.")
    assert "unread" not in said


def test_play_question_agent_answers_unrelated_questions_separately(play, tmp_path):
    answers = {
        "Who founded Glass Harbor?": "Mara Vell founded Glass Harbor.",
        "What lives in the Ull?": "A shoal of eels lives in the Ull.",
        "When does the bakery open?": "The bakery doors open at six.",
        "How long is Tin Bridge?": "Tin Bridge is ninety metres long.",
        "Where do ferries dock?": "Ferries dock at the north pier.",
        "Why was the mill closed?": "The mill was closed after a flood.",
    }
    for number, answer in enumerate(answers.values()):
        write(tmp_path / f"documents/{number}.md", f"# Page {number}\nA short note. {answer}")
    output = play("--corpus documents --agent question", *answers)
    assert re.findall(r"Agent: (.*)", output) == list(answers.values())


def test_the_person_replies_to_a_clarifying_question_and_can_start_anew(play, tmp_path):
    write(tmp_path / "asker.py", ASKER)
    typed = ["When?", "bridge", "Where?", "river", "new", "Who?", "Mara"]
    assert_in_order(
        play("--corpus p.jsonl --agent asker:Asker", *typed),
        *("Agent: Which one?", "Agent: p2 after 0", "Agent: p3 after 1", "Agent: p1 after 0"),
    )


def test_declining_is_said_in_words(play):
    said = play("--corpus p.jsonl --agent question", "zebra zebra")
    assert_in_order(said, "searches p.jsonl", "zebra×2", "Agent: (found no answer)")


def test_markup_is_shown_as_text(play, tmp_path):
    write_lines(tmp_path / "c.jsonl", [{"turns": [{"question": MARKUP, "answers": [MARKUP]}]}])
    write_lines(tmp_path / "p.jsonl", [{"id": "1", "text": MARKUP}])
    said = play(OWN_DATA, "search img", "noanswer")
    assert said.count(MARKUP.replace("\x1b", "\ufffd")) == 3
    assert "\x1b" not in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--corpus p.jsonl", "Add --agent question"),
        (f"{OWN_DATA} --agent oracle", "needs gold labels"),
        (f"{OWN_DATA} --episode x", "no episode 'x'"),
    ],
)
def test_a_mistake_is_explained(play, arguments, message):
    assert message in play(arguments, status=2)
