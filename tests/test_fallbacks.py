"""Unusable outputs of a pipeline's or a simulated user's model are counted and never scored."""

import json
from types import SimpleNamespace

import pytest

from convsearch_agents.bench import bench
from convsearch_agents.lm.endpoint import EndpointAgent, EndpointError
from convsearch_agents.lm.pipeline import PipelineAgent
from convsearch_agents.lm.user import ModelUser
from convsearch_cli.main import main
from convsearch_env import Action, FallbackError, OptionError, evaluate
from convsearch_env.model_calls import MAX_INITIAL_FALLBACKS
from convsearch_env.report import Comparison, episodes
from convsearch_env.report.tables import csv_table, markdown_table
from data_support import CUSTOM, PASSAGES, Scripted
from endpoint_support import ScriptedChat, completion, failure, serving
from env_support import FILM, WHICH, last, make

TURN = {"question": "When did Tin Bridge open?", "answers": ["1702"]}
DATA = {"dataset": [{"id": name, "turns": [TURN, TURN]} for name in "ab"], "corpus": PASSAGES}
TRUNCATED = completion(None, "length", reasoning_content="The user wants")
ASKER = Scripted(Action.clarify(WHICH), Action.answer("1702"))
UNUSABLE_REPLIES = [
    (TRUNCATED, "max_tokens"),
    (completion("The user wants", "length"), "max_tokens"),
    (completion("<think>Fine.</think>When did Tin", "length"), "max_tokens"),
    (completion("<think>The user wants"), "reasoning"),
    (completion(None, reasoning="The user wants a date."), "reasoning_content"),
    (completion("When did", "content_filter"), "content_filter"),
    (completion(None, refusal="No."), "refused"),
    (completion(None, "tool_calls", tool_calls=[{"id": "1"}]), "tool call"),
    (completion(""), "empty"),
]


@pytest.fixture
def server():
    with serving() as running:
        yield running


def describe_pipeline(server):
    return f"pipeline,rewriter_model=m,generator_model=m,base_url={server.url},label=mine"


@pytest.mark.parametrize(("reply", "cause"), UNUSABLE_REPLIES)
def test_evaluate_fails_when_all_calls_fall_back(server, reply, cause):
    server.replies = [reply]
    pipeline = PipelineAgent(rewriter_model="m", generator_model="m", base_url=server.url)
    with pytest.raises(FallbackError, match=f"generator and the rewriter.*6 of 6.*{cause}"):
        evaluate(pipeline, CUSTOM, **DATA)
    with pytest.raises(FallbackError, match=f"the user.*4 of 4.*{cause}"):
        evaluate(ASKER, CUSTOM, user=ModelUser("m", server.url), **DATA)


def test_pipeline_counts_fallbacks_and_uses_baseline_action():
    rewriter = ScriptedChat("<think>The user wants", "<think>Easy.</think>Tin Bridge")
    scores = evaluate(PipelineAgent(rewriter, ScriptedChat("1702")), CUSTOM, **DATA)
    queries = [turn.result.state.searches[0].query for turn in scores.turns]
    assert queries == [TURN["question"]] * 3 + ["Tin Bridge"]
    assert scores["fallback_rate"] == 1 / 6
    assert "fallback_rate 16.7% (rewriter: 1 reasoning_only)." in repr(scores)
    assert scores.turns[3].model_calls[0].reasoning == "Easy."


def test_pipeline_counts_rewrite_without_question_as_fallback():
    scores = evaluate(PipelineAgent(ScriptedChat("Here it is:", "Tin Bridge")), CUSTOM, **DATA)
    assert scores["fallback_rate"] == 0.5


def test_fallback_rate_is_absent_without_model_calls():
    assert "fallback_rate" not in evaluate(PipelineAgent(lambda state: ""), CUSTOM, **DATA)
    assert evaluate(PipelineAgent(ScriptedChat("Tin")), CUSTOM, **DATA)["fallback_rate"] == 0


def test_fallbacks_are_counted_through_wrapper():
    wrapper = SimpleNamespace(act=PipelineAgent(generator=ScriptedChat("", "1702")).act)
    assert evaluate(wrapper, CUSTOM, **DATA)["fallback_rate"] == 0.25


def test_agent_stage_reports_its_own_failure(server):
    with pytest.raises(FallbackError, match="4 of 4: The reply had no action of the kind"):
        evaluate(PipelineAgent(Scripted("Hm.")), CUSTOM, **DATA)
    server.replies = [TRUNCATED]
    with pytest.raises(FallbackError, match="4 of 4: The reply reached the token limit"):
        evaluate(PipelineAgent(EndpointAgent("m", server.url)), CUSTOM, **DATA)


def test_user_counts_withheld_reply_as_fallback():
    user = ModelUser(ScriptedChat("That of 1702.", "The bridge."))
    scores = evaluate(ASKER, CUSTOM, user=user, **DATA)
    assert scores.failure_notes == ["fallback_rate 25.0% (user: 1 answer_leak)."]


def test_few_withheld_replies_do_not_fail_evaluation():
    scores = evaluate(ASKER, CUSTOM, user=ModelUser(ScriptedChat("That of 1702.")), **DATA)
    assert scores.failure_notes == ["fallback_rate 100.0% (user: 4 answer_leak)."]


def test_stage_without_usable_output_stops_evaluation_early():
    rewriter = ScriptedChat("")
    dataset = [{"id": str(index), "turns": [TURN, TURN]} for index in range(200)]
    agent = PipelineAgent(rewriter, ScriptedChat("1702"))
    with pytest.raises(FallbackError, match="call of the rewriter gave"):
        evaluate(agent, CUSTOM, batch_size=10, dataset=dataset, corpus=PASSAGES)
    assert len(rewriter.prompts) == MAX_INITIAL_FALLBACKS


def test_user_without_usable_output_stops_environment():
    env = make(FILM, user=ModelUser(ScriptedChat("")))
    for _ in range(MAX_INITIAL_FALLBACKS - 1):
        assert last(env, Action.clarify(WHICH)).state.user_reply is None
    with pytest.raises(FallbackError, match="empty"):
        last(env, Action.clarify(WHICH))


@pytest.mark.parametrize("result", [[], [None, None], "ab", None])
def test_pipeline_rejects_malformed_chat_model_result(result):
    model = SimpleNamespace(complete=lambda chats, max_tokens: result)
    with pytest.raises(OptionError, match="complete must return a list of 2 strings"):
        evaluate(PipelineAgent(model), CUSTOM, **DATA)


def test_bench_command_fails_and_keeps_no_fallback_turns(server, tmp_path, capsys):
    command = ["bench", "--split", "dev[:1]", "--out", str(tmp_path / "out")]
    command += ["--agent", describe_pipeline(server)]
    server.replies = [TRUNCATED]
    assert main(command) == 2
    assert "Raise max_tokens" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    server.replies = [lambda body: completion("Mill") if len(server.bodies) % 2 else TRUNCATED]
    assert main(command) == 0
    assert "mine: fallback_rate" in capsys.readouterr().out


def test_bench_resume_replays_turns_of_failed_agent(server, tmp_path):
    agents = ["question", describe_pipeline(server)]
    server.replies = [TRUNCATED]
    with pytest.raises(FallbackError, match="Cannot score mine"):
        bench(CUSTOM, agents, DATA, tmp_path)
    server.replies = [completion("1702")]
    results = bench(CUSTOM, agents, DATA, tmp_path, resume=True)
    assert results.agents[1].metrics["fallback_rate"] == 0


def test_fallback_rate_survives_resume_and_reaches_reports(server, tmp_path):
    agents = ["question", describe_pipeline(server)]
    usable = completion("1702", reasoning="Read Doc 1.")
    # The request that fails is in the middle of a turn, after that turn's rewrite.
    server.replies = [TRUNCATED, TRUNCATED, failure(400), usable]
    with pytest.raises(EndpointError):
        bench(CUSTOM, agents, DATA, tmp_path, batch_size=1)
    baseline, row = bench(CUSTOM, agents, DATA, tmp_path, batch_size=1, resume=True).agents
    assert "fallback_rate" not in baseline.metrics
    assert row.metrics["fallback_rate"] == 1 / 6
    turns = list(map(json.loads, (tmp_path / "turns.jsonl").read_text().splitlines()))
    assert turns[4]["model_calls"] == [
        {"component": "generator", "reasoning": "The user wants", "failure": "max_tokens"}
    ]
    assert turns[5]["model_calls"][0]["reasoning"] == "Read Doc 1."

    comparison = Comparison.of([tmp_path], baseline="question")
    estimate = comparison.estimates["mine"]["fallback_rate"]
    assert estimate.low < estimate.mean < estimate.high
    assert "| fallback rate |" in markdown_table(comparison)
    assert "mine: fallback_rate 16.7% (generator: 1 max_tokens)." in csv_table(comparison)
    faults = episodes.listing(comparison, {})["players"][1]["faults"]
    assert [bool(flags & 8) for flags in faults] == [True, False, False, False]
