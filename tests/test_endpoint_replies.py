"""The reply formats, limits and options of OpenAI-compatible servers, all on loopback."""

import gzip
import json
import logging
import pickle
from itertools import repeat

import pytest

from convsearch_agents.bench import bench
from convsearch_agents.lm.endpoint import EndpointAgent, EndpointChat, EndpointError
from convsearch_agents.loading import label_in, load_agent, load_user, name_and_options
from convsearch_env import Action, OptionError, RetrieverError, evaluate
from convsearch_env.retrieval import remote
from data_support import CONVERSATIONS, PASSAGES
from endpoint_support import completion, failure, serving
from env_support import CAPITAL, CUSTOM, FILM, WHICH, WordRetriever, last, make

ANSWER = "<answer>Oslo</answer>"
HELLO = [{"role": "user", "content": "Hello"}]
PATH_KEY = "tok-9fQ2xLm47Zp0aa"
TOOL_CALL = {"type": "function", "function": {"name": "find", "arguments": "<answer>x</answer>"}}
DATA = {"dataset": CONVERSATIONS, "corpus": PASSAGES}


@pytest.fixture
def server():
    with serving() as running:
        yield running


def evaluate_endpoint(server, *replies):
    server.replies = list(replies)
    dataset = [{"id": "c", "turns": [CAPITAL]}]
    agent = EndpointAgent("m", server.url)
    return evaluate(agent, CUSTOM, dataset=dataset, retriever=WordRetriever())


def read_directory(directory):
    return "".join(path.read_text() for path in directory.rglob("*") if path.is_file())


def make_text_block(text):
    return {"type": "text", "text": text}


@pytest.mark.parametrize(
    "reply",
    [
        completion(ANSWER, reasoning_content="Recall Norway."),
        completion(ANSWER, reasoning="Recall Norway.", reasoning_content=None, tool_calls=[]),
        completion(ANSWER, reasoning="Recall Norway.</think><answer>Bergen</answer>"),
        completion(None, reasoning_content=f"Recall Norway. {ANSWER}"),
        completion("", reasoning=f"Recall Norway. <search>no</search></think>{ANSWER}"),
        completion([{"type": "thinking", "thinking": "Recall Norway."}, make_text_block(ANSWER)]),
        completion(
            [
                {"type": "thinking", "thinking": [make_text_block("Recall Norway.")]},
                *map(make_text_block, ["<answer>Os", "lo</answer>"]),
            ]
        ),
        completion(f"Recall Norway. \ud83d{ANSWER}", None),
        completion(f"Recall Norway. {ANSWER}", "tool_calls", tool_calls=[TOOL_CALL]),
    ],
)
def test_endpoint_agent_uses_reply_and_keeps_reasoning(server, reply):
    scores = evaluate_endpoint(server, reply)
    [step] = scores.turns[0].result.state.steps
    assert (scores["F1"], scores["invalid_rate"]) == (1, 0)
    assert "Recall Norway." in step.action
    assert "fallback_rate" not in scores


def test_endpoint_agent_omits_separate_reasoning_from_history(server):
    search = completion("<search>Norway</search>", reasoning="a < b\n\nso search")
    evaluate_endpoint(server, search, completion(ANSWER))
    assert server.bodies[1]["messages"][2]["content"] == "<search>Norway</search>"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion(None, "tool_calls", tool_calls=[TOOL_CALL]), "tool_call"),
        (completion(None, "function_call", function_call=TOOL_CALL["function"]), "tool_call"),
        (completion(None, refusal="I cannot help."), "content_filter"),
        (completion(None, "content_filter"), "content_filter"),
        (failure(400, code="content_filter"), "content_filter"),
        (completion(" \n"), "empty"),
        (completion(None, reasoning="Perhaps <answer>Bergen</answer>, or not."), "reasoning_only"),
        (completion(None, reasoning=f"<answer>Bergen</answer>? {ANSWER}"), "reasoning_only"),
    ],
)
def test_endpoint_agent_continues_after_one_invalid_step(server, reply, cause):
    def refuse_empty_messages(body):
        has_content = all(message["content"].strip() for message in body["messages"])
        return completion(ANSWER) if has_content else failure(400, "Empty assistant message")

    scores = evaluate_endpoint(server, reply, refuse_empty_messages)
    assert [step.kind for step in scores.turns[0].result.state.steps] == ["invalid", "answer"]
    assert scores.failure_notes == [f"invalid_rate 50.0% (agent: 1 {cause})."]


def test_endpoint_agent_never_acts_on_truncated_reasoning(server):
    scores = evaluate_endpoint(server, completion(None, "length", reasoning=ANSWER))
    assert (scores["F1"], scores["invalid_rate"]) == (0, 1)
    [call] = scores.turns[0].model_calls
    assert (call.failure, call.reasoning) == ("max_tokens", ANSWER)


def make_counting_reply(count_tokens, **fields):
    def reply(body):
        word_counts = [len(message["content"].split()) for message in body["messages"]]
        usage = {"prompt_tokens": count_tokens(word_counts)}
        return 200, completion("Hi")[1] | {"usage": usage, **fields}

    return reply


def count_ollama_tokens(word_counts):
    """Drops the oldest messages but the system message, for a context of 2,048 tokens."""
    system, *others = (2 * count for count in word_counts)
    while len(others) > 1 and system + sum(others) > 2048:
        del others[0]
    return min(2048, system + sum(others))


def make_chat(*word_counts):
    roles = ["system", "user", "assistant", "user"]
    return [
        {"role": role, "content": "mill " * count}
        for role, count in zip(roles, word_counts, strict=False)
    ]


@pytest.mark.parametrize(
    "chat", [make_chat(5, 11_000), [{"role": "user", "content": "川の水車" * 5000}]]
)
def test_endpoint_chat_reports_truncated_prompt(server, chat):
    server.replies = [make_counting_reply(lambda word_counts: 2048)]
    with pytest.raises(EndpointError, match="context limit: it read only 2,048 tokens"):
        EndpointChat("m", server.url).complete([chat], 5)


def test_endpoint_chat_reports_question_dropped_by_ollama(server):
    server.replies = [make_counting_reply(count_ollama_tokens, system_fingerprint="fp_ollama")]
    chat = EndpointChat("m", server.url, concurrency=1)
    assert chat.complete([make_chat(5, 20, 5, 900), make_chat(5, 20, 5, 400)], 5) == ["Hi"] * 2
    assert len(server.bodies) == 3  # the shorter chat needs no probe
    with pytest.raises(EndpointError, match="context limit"):
        chat.complete([make_chat(5, 20, 5, 1000)], 5)


@pytest.mark.parametrize(
    ("count_tokens", "request_count"),
    [(sum, 1), (lambda _: 0, 1), (lambda _: 10, 1), (lambda counts: sum(counts) - 2000, 2)],
    ids=["exact", "zero", "placeholder", "without-cached-tokens"],
)
def test_endpoint_chat_accepts_complete_prompt(server, count_tokens, request_count):
    server.replies = [make_counting_reply(count_tokens)]
    assert EndpointChat("m", server.url).complete([make_chat(2000, 1000)], 5) == ["Hi"]
    assert len(server.bodies) == request_count


def test_endpoint_chat_omits_max_tokens_above_server_limit(server):
    refusal = failure(400, "This model's maximum context length is 4096 tokens.")
    server.replies = [lambda body: refusal if "max_tokens" in body else completion("Hi")]
    assert EndpointChat("m", server.url).complete([HELLO], 4096) == ["Hi"]
    server.replies = [refusal]
    with pytest.raises(EndpointError, match=r"maximum context length is 4096.*max_history"):
        EndpointChat("m", server.url).complete([HELLO], 4096)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_endpoint_chat_bypasses_proxy_on_loopback(server, monkeypatch, host):
    with serving() as proxy, monkeypatch.context() as patch:
        for name in ("no_proxy", "NO_PROXY"):
            patch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            patch.setenv(name, proxy.url.removesuffix("/v1"))
        EndpointChat("m", server.url.replace("127.0.0.1", host)).complete([HELLO], 5)
        assert (len(server.bodies), proxy.bodies) == (1, [])


OPTIONS = (
    'reasoning_effort=low,extra_body={"top_k": 1, "chat_template_kwargs": {"a": 1, "b": 1}},'
    'template_arguments={"b":[2,3]},enable_thinking=false'
)


@pytest.mark.parametrize("component", ["endpoint,model", "pipeline,generator_model", "user"])
def test_reasoning_options_reach_endpoint(server, component):
    options = f"=m,base_url={server.url},{OPTIONS}"
    if component == "user":
        last(make(FILM, user=load_user(f"model,model{options}")), Action.clarify(WHICH))
    else:
        state = last(make(), Action.search("Norway")).state
        load_agent(component + options, driver=None, seed=0).act([state])
    [body] = server.bodies
    assert (body["reasoning_effort"], body["top_k"], body["max_tokens"]) == ("low", 1, 4096)
    assert body["chat_template_kwargs"] == {"a": 1, "b": [2, 3], "enable_thinking": False}


def test_option_parser_keeps_json_values_together():
    assert name_and_options('x,a={"k": "1,b=2"},b=[1,2],c=[') == (
        "x",
        {"a": {"k": "1,b=2"}, "b": [1, 2], "c": "["},
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra_body": "{top_k:1}"}, "extra_body must be a JSON object.*top_k:1.*quote it"),
        ({"extra_body": {"stream": True}}, "extra_body cannot set 'stream'"),
        ({"template_arguments": {"a": object()}}, "template_arguments must be a JSON object"),
        ({"enable_thinking": "no"}, "enable_thinking must be true or false, got 'no'"),
        ({"reasoning_effort": 3}, "reasoning_effort must be a name.*got 3"),
    ],
)
def test_endpoint_chat_rejects_invalid_reasoning_options(server, options, message):
    with pytest.raises(OptionError, match=message):
        EndpointChat("m", server.url, **options)


def test_reply_survives_pickling(server):
    server.replies = [completion("Hi", "length", reasoning="Greet.")]
    [reply] = pickle.loads(pickle.dumps(EndpointChat("m", server.url).complete([HELLO], 5)))
    assert (reply, reply.reasoning, reply.finish_reason) == ("Hi", "Greet.", "length")


def test_bench_saves_no_key_from_url_path(server, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    url = server.url.replace("/v1", f"/{PATH_KEY}/v1")
    hits = {"result": [[{"document": {"id": "p", "contents": "Oslo"}, "score": 1.0}]]}
    echo = completion(f"<answer>{PATH_KEY}</answer>", reasoning=url)
    server.replies = [
        lambda body: (
            (200, {"result": hits["result"] * len(body["queries"])}) if "queries" in body else echo
        )
    ]
    agents = [f"endpoint,model=m,base_url={url}", f"pipeline,generator_model=m,base_url={url}"]
    user = load_user(f"model,model=m,base_url={url}")
    arguments = {"dataset": CONVERSATIONS, "retriever": url, "user": user}
    bench(CUSTOM, agents, arguments, tmp_path)
    assert len(bench(CUSTOM, agents, arguments, tmp_path, resume=True).agents) == 2
    assert all(path.startswith(f"/{PATH_KEY}/v1/") for path in server.paths)
    assert PATH_KEY not in read_directory(tmp_path) + caplog.text
    assert [path for path in tmp_path.rglob("*") if PATH_KEY[4:] in path.name] == []


def test_bench_resumes_row_saved_under_unredacted_label(server, tmp_path):
    server.replies = [completion(ANSWER)]
    agent = f"endpoint,model=m,base_url={server.url.replace('/v1', '/route/v1')}"
    bench(CUSTOM, [agent], DATA, tmp_path, labels={agent: agent})
    assert [row.name for row in bench(CUSTOM, [agent], DATA, tmp_path, resume=True).agents] == [
        agent
    ]


def test_default_label_distinguishes_url_paths():
    prefix = "endpoint,model=m,base_url=http://localhost:8000"
    assert label_in(f"{prefix}/openai/v1") == f"{prefix}/openai/v1"
    assert label_in(f"{prefix}/small/v1") != label_in(f"{prefix}/large/v1")


@pytest.mark.parametrize(
    "template",
    [
        "endpoint,model=m,base_url={url}",
        "endpoint,model=m,base_url={url},label=",
        "endpoint,model=m,{url}",
        "endpoint,model=m,base_url={url}?key=1",
        "{url}",
    ],
)
def test_bench_errors_hold_no_key_from_url_path(server, tmp_path, template):
    server.replies = [(404, f"Cannot POST /{PATH_KEY}/v1/chat/completions")]
    agent = template.format(url=server.url.replace("/v1", f"/{PATH_KEY}/v1"))
    for agents in ([agent], [agent, agent]):
        with pytest.raises((EndpointError, OptionError)) as raised:
            bench(CUSTOM, agents, DATA, tmp_path)
        assert PATH_KEY not in str(raised.value)


def test_clients_hide_key_from_url_path(server):
    server.replies = [(404, "x" * 190 + PATH_KEY)]
    url = server.url.replace("/v1", f"/{PATH_KEY}")
    with pytest.raises(RetrieverError) as raised:
        remote.Remote(url).search(["mill"])
    assert PATH_KEY[:6] not in f"{raised.value} {remote.Remote(url)} {EndpointChat('m', url)}"


ENDLESS_REPLIES = {
    "plain": (200, repeat(b" " * 2**16)),
    "error": (500, repeat(b" " * 2**16)),
    "rate-limit": (429, repeat(b" " * 2**16), {"Retry-After": "1"}),
    "redirect": (307, repeat(b" " * 2**16), {"Location": "/v1/elsewhere"}),
    "gzip": (200, repeat(gzip.compress(b" " * 2**20)), {"Content-Encoding": "gzip"}),
}


@pytest.mark.parametrize("name", ENDLESS_REPLIES)
def test_clients_refuse_endless_response(server, monkeypatch, name):
    server.replies = [ENDLESS_REPLIES[name]]
    with pytest.raises(EndpointError, match="exceeds the limit of 16 MiB"):
        EndpointChat("m", server.url).complete([HELLO], 5)
    assert len(server.bodies) == 1
    monkeypatch.setattr(remote, "MAX_RESPONSE_BYTES", 2**20)
    with pytest.raises(RetrieverError, match="exceeds the limit of 1 MiB"):
        remote.Remote(server.url).search(["mill"] * 100)
    assert len(server.bodies) == 3


def test_remote_splits_batch_whose_response_is_too_large(server, monkeypatch):
    def reply(body):
        documents = [{"id": query, "contents": "mill " * 100} for query in body["queries"]]
        return 200, {"result": [[{"document": document, "score": 1}] for document in documents]}

    server.replies = [reply]
    monkeypatch.setattr(remote, "MAX_RESPONSE_BYTES", 1000)
    assert [hit.id for [hit] in remote.Remote(server.url).search(["a", "b", "c"])] == list("abc")


def test_endpoint_chat_refuses_deeply_nested_json(server):
    server.replies = [(200, "[" * 1_000_000 + json.dumps("x"))]
    with pytest.raises(EndpointError, match="no chat completion"):
        EndpointChat("m", server.url).complete([HELLO], 5)
