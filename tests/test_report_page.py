"""`report.html`, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from convsearch_agents import QuestionAgent
from convsearch_agents.lm.pipeline import PipelineAgent
from convsearch_env import Action
from convsearch_env.report import Comparison, save_report
from data_support import Scripted
from endpoint_support import ScriptedChat
from report_support import MARKUP, quiz, right_on, save_run

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
THINKER = Scripted(
    "no tags", "<think>A town?</think><search>Mara</search>", Action.answer("the town")
)
AGENTS = {"question": QuestionAgent(), "thinker": THINKER}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser, tmp_path):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", faults.append)
    page.on("request", lambda each: each.url.endswith("report.html") or faults.append(each.url))

    def open_report(agents, baseline=None, **arguments):
        run = save_run(tmp_path, agents, **arguments)
        save_report(Comparison.of([run], baseline=baseline), run / "report.html")
        page.goto((run / "report.html").as_uri())
        page.wait_for_selector(".play")
        return page

    yield open_report
    page.close()
    assert faults == []


def choose(page, **options):
    for label, option in options.items():
        page.get_by_label(label, exact=True).select_option(label=option)


def test_the_table_has_intervals_and_tests_against_any_baseline(opened):
    page = opened({"a": right_on(range(10)), "b": right_on(range(20))}, "a", dataset=quiz(40))
    f1 = page.locator(".scores tbody td:nth-child(2)")
    expect(f1).to_contain_text(["25.012.5 to ", "+25.0†"])
    choose(page, Baseline="b", Columns="all")
    expect(f1).to_contain_text(["−25.0†", "50.0"])
    expect(page.locator(".scores thead")).to_contain_text("invalid rate")
    expect(page.locator("#learning")).to_be_hidden()


def test_the_charts_show_terms_depth_shifts_actions_and_learning(opened):
    curves = {"return": [(1, 0.1), (2, 0.3)], "validation/return": [(0, 0.2), (2, 0.5)]}
    page = opened(AGENTS, curves={"thinker": curves})
    terms, depth, shifts = page.locator("#analysis .card").all()
    expect(terms.locator(".legend span")).to_have_text(["outcome", "ig", "mia"])
    expect(depth.locator("circle title").nth(2)).to_have_text("thinker: 50.0 over 2 turns")
    # The only later turn with a gold passage moves from the harbor to the bridge.
    expect(shifts.locator(".number")).to_have_text(["100.0 shift", "0.0 shift"])
    confusion = page.locator(".confusion").nth(1).locator("tr")
    expect(confusion).to_contain_text(["answer", "answer2··", "clarify1··", "noanswer1··"])
    expect(page.locator("#learning circle title")).to_have_text(
        ["thinker: 0.2 at step 0", "thinker: 0.5 at step 2"]
    )


def test_an_episode_shows_two_agents_with_reasoning_passages_and_rewards(opened):
    page = opened(AGENTS)
    choose(page, Agent="thinker", Beside="question")
    expect(page.locator(".play h4")).to_contain_text(["thinker", "question"])
    play = page.locator(".play").first
    expect(play.locator(".act .tag")).to_have_text(["invalid", "search", "answer"])
    expect(play.locator(".rewards")).to_have_text(["", "ig +0.50", "mia +0.50"])
    expect(play.locator(".reasoning")).to_have_text("A town?")
    expect(play.locator(".feedback")).to_contain_text("Invalid action")
    expect(play.locator(".passage.gold mark")).to_have_text("Mara Vell")
    expect(play.locator(".passage u")).to_have_text("the town")
    page.locator(".list button").first.press("ArrowDown")
    expect(page.locator(".question")).to_have_text("When did it open?")
    expect(page.locator(".history p")).to_have_text(["Who founded Glass Harbor?", "Mara Vell"])
    expect(page.locator(".labels .passage")).to_contain_text("The bridge opened in 1702.")


def test_filters(opened):
    page = opened(AGENTS)
    rows = page.locator(".list button")
    for agent, name, ids in [
        ("thinker", "missed retrieval", ["harbor:2", "river:1"]),
        ("thinker", "wrong action", ["harbor:2", "harbor:3"]),
        ("thinker", "shifts of topic", ["harbor:2"]),
        ("thinker", "invalid", ["harbor:1", "harbor:2", "harbor:3", "river:1"]),
        ("question", "invalid", []),
    ]:
        choose(page, Agent=agent, Show=name)
        expect(rows).to_have_count(len(ids))
        expect(rows).to_contain_text(ids)
    expect(page.locator("#detail")).to_have_text("No turn matches.")
    choose(page, Agent="thinker", Beside="question", Show="lower return than the other")
    page.get_by_label("Find").fill("RIVER")
    expect(page.locator("#tally")).to_have_text("1 of 4 turns")


def test_a_long_list_grows_as_it_is_scrolled_and_opens_later_parts(opened):
    page = opened({"a": right_on([249])}, dataset=quiz(250))
    rows = page.locator(".list button")
    for drawn in (100, 200, 250):
        expect(rows).to_have_count(drawn)
        rows.last.click()
    expect(page.locator("#detail .kicker")).to_have_text("Turn 249:1")
    expect(page.locator(".act .text")).to_have_text("eels")


def test_markup_is_text_everywhere(opened):
    text = MARKUP.partition("\x1b")[0]
    turn = {"question": text, "answers": [text], "passage_ids": [text]}
    page = opened(
        {text: Scripted(f"<think>{text}</think><search>img</search>", Action.answer(text))},
        dataset=[{"id": text, "turns": [turn, turn]}],
        corpus=[{"id": text, "title": text, "text": text}],
    )
    page.locator(".list button").last.click()
    for place in ".scores tbody th", ".asked", ".question", ".reasoning", ".play mark", ".play b":
        expect(page.locator(place)).to_have_text(text)
    expect(page.locator("img")).to_have_count(0)


def test_page_shows_fallbacks_with_reasoning_as_text(opened):
    agent = PipelineAgent(generator=ScriptedChat(f"<think>{MARKUP}", "eels"))
    page = opened({"mine": agent}, dataset=quiz(2))
    expect(page.locator(".scores thead")).to_contain_text("fallback rate")
    choose(page, Show="fallback")
    expect(page.locator("#tally")).to_have_text("1 of 2 turns")
    expect(page.locator(".model-call summary")).to_have_text(
        "generator: unusable output (reasoning_only)"
    )
    expect(page.locator(".model-call .reasoning")).to_contain_text("<img src=x")
