"""Models behind an OpenAI-compatible endpoint. Every server here is on loopback."""

import copy
import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from convsearch_agents.bench import bench
from convsearch_agents.lm.endpoint import EndpointAgent, EndpointChat, EndpointError
from convsearch_agents.loading import load_agent
from convsearch_env import Action, ActionKind, OptionError, evaluate, messages
from convsearch_env.extras import MissingExtraError
from data_support import SYNTHETIC, output_of, start_python
from endpoint_support import completion, failure, serving
from env_support import CAPITAL, CUSTOM, FILM, WordRetriever, last, make

KEY = "sk-Zq81/vWx7+Lp03TtY9"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture
def keyed(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    return EndpointChat("m", server.url, api_key_variable="MY_KEY", max_retries=0)


def first_state(**arguments):
    return make(**arguments).reset(seed=0)[1]["state"]


def scores_of(agent):
    dataset = [{"id": "c", "turns": [CAPITAL]}]
    return evaluate(agent, CUSTOM, dataset=dataset, retriever=WordRetriever())


def test_the_agent_searches_and_then_answers_from_what_it_is_shown(server):
    server.replies = [completion("<search>Norway</search>"), completion("<answer>Oslo</answer>")]
    assert scores_of(EndpointAgent("m", server.url))["return"] == 2
    assert "The capital of Norway is Oslo." in server.bodies[1]["messages"][-1]["content"]


def test_the_request_has_the_messages_and_the_options(server):
    state = last(make(CAPITAL, FILM), Action.answer("Oslo"), Action.search("film")).state
    limits = {"max_history": 0, "passage_characters": 9}
    EndpointAgent("m", server.url, max_tokens=7, seed=3, **limits).act([state])
    chat = messages(state, **limits)
    assert chat != messages(state)
    assert server.bodies == [
        {"model": "m", "messages": chat, "max_tokens": 7, "temperature": 0, "seed": 3}
    ]


def test_sampling_can_be_left_to_the_server(server):
    EndpointChat("m", server.url, temperature=None).complete([HELLO], 5)
    assert set(server.bodies[0]) == {"model", "messages", "max_tokens"}


def test_the_limit_gets_its_newer_name_where_the_older_is_refused(server):
    refusal = failure(400, param="max_tokens", code="unsupported_parameter")
    server.replies = [lambda body: refusal if "max_tokens" in body else completion("Hi")]
    assert EndpointChat("m", server.url, concurrency=1).complete([HELLO] * 2, 5) == ["Hi"] * 2
    assert [body.get("max_completion_tokens") for body in server.bodies] == [None, 5, 5]


@pytest.mark.parametrize(
    ("text", "finish_reason", "forfeits"),
    [
        ("<answer>Os", "length", True),
        ("<think>perhaps <answer>Oslo</answer>, or", "length", True),
        (None, "length", True),
        ("<sum>1 +", "length", True),
        ("<answer>Oslo</answer> and besides", "length", False),
        ("<sum>1 + 1</sum> and", "length", False),
        ("<wait/> and", "length", False),
        ("Oslo, I think.", "stop", False),
    ],
)
def test_only_a_reply_cut_off_before_its_action_forfeits(server, text, finish_reason, forfeits):
    server.replies = [completion(text, finish_reason)]
    own = [
        ActionKind("sum", "adds.", run=lambda text, state: "2"),
        ActionKind("wait", "waits.", "reply", argument=None),
    ]
    actions = EndpointAgent("m", server.url).act([first_state(actions=["answer", *own])])
    assert actions == [Action.forfeit() if forfeits else text]


def test_requests_overlap_up_to_the_bound_and_replies_keep_their_order(server):
    together, live, peaks = threading.Barrier(3, timeout=30), [], []

    def echo(body):
        live.append(body)
        together.wait()
        time.sleep(0.05)  # room for a fourth request to arrive, if there were no bound
        peaks.append(len(live))
        live.pop()
        return completion(body["messages"][0]["content"])

    server.replies = [echo]
    texts = [str(number) for number in range(9)]
    chats = [[{"role": "user", "content": text}] for text in texts]
    assert EndpointChat("m", server.url, concurrency=3).complete(chats, 5) == texts
    assert max(peaks) == 3


def test_a_rate_limit_is_waited_out(server):
    server.replies = [failure(429), failure(503), completion("Hi")]
    assert EndpointChat("m", server.url).complete([HELLO], 5) == ["Hi"]


@pytest.mark.parametrize(
    ("reply", "requests", "message"),
    [
        (failure(500, "Out of memory"), 3, "status 500.*Out of memory.*server's log"),
        (failure(429), 3, "status 429.*Lower concurrency"),
        (failure(400, "Too long"), 1, "Too long.*max_history"),
        (failure(401), 1, "No key was sent.*api_key_variable"),
        (failure(404), 1, "/v1, and that the server has the model 'm'"),
        ((502, "<html>\nBad gateway</html>"), 3, "status 502.*Bad gateway"),
        ((200, "<html>Log in</html>" * 500), 1, "no chat completion.*Log in.*base_url"),
        ((200, {"choices": []}), 1, "no chat completion"),
        (failure(200, "No credit"), 1, "no chat completion.*No credit"),
        (completion("<answer>Oslo</answer>", "error"), 1, "broke off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_raises_with_cause_and_remedy(server, reply, requests, message):
    server.replies = [reply]
    with pytest.raises(EndpointError, match=message) as raised:
        scores_of(EndpointAgent("m", server.url, max_retries=2))
    assert len(server.bodies) == requests
    assert len(str(raised.value)) < 600


def test_a_silent_server_times_out(server):
    server.replies = [lambda body: server.closing.wait(30) and completion("Late")]
    with pytest.raises(EndpointError, match=r"within 0\.2 seconds.*Raise timeout"):
        EndpointChat("m", server.url, timeout=0.2, max_retries=0).complete([HELLO], 5)


def test_a_server_that_is_not_running_is_named(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(EndpointError, match=f"{url} cannot be reached.*is running"):
            EndpointChat("m", url, max_retries=0).complete([HELLO], 5)


def test_a_failure_drops_the_rest_of_the_batch_and_the_next_call_works(server):
    server.replies = [failure(400), completion("Hi")]
    chat = EndpointChat("m", server.url, concurrency=1)
    with pytest.raises(EndpointError):
        chat.complete([HELLO] * 50, 5)
    assert len(server.bodies) < 25
    assert chat.complete([HELLO], 5) == ["Hi"]


def test_nothing_meant_for_openai_goes_to_another_address(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"authorization: {KEY}\nX-Token: {KEY}")
    assert EndpointChat("m", server.url).complete([HELLO], 5) == ["Hello"]
    assert KEY not in str(server.headers[0])
    assert "Authorization" not in server.headers[0]


@pytest.mark.parametrize("moved", [False, True])
def test_the_usual_key_goes_to_the_default_address(server, monkeypatch, moved):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    if moved:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
    EndpointChat("m").complete([HELLO], 5)
    assert server.headers[0].get_all("Authorization") == [f"Bearer {KEY}"]


def test_the_default_address_needs_a_key(server):
    with pytest.raises(OptionError, match="Set OPENAI_API_KEY"):
        EndpointChat("m")


def test_a_named_key_is_sent_and_stays_out_of_copies(server, keyed):
    keyed.complete([HELLO], 5)
    pickled = pickle.dumps(keyed)
    assert KEY.encode() not in pickled
    assert KEY not in repr(keyed)
    for twin in (pickle.loads(pickled), copy.deepcopy(keyed)):
        assert twin.complete([HELLO], 5) == ["Hello"]
    assert [headers["Authorization"] for headers in server.headers] == [f"Bearer {KEY}"] * 3


@pytest.mark.parametrize(
    "reply",
    [
        failure(401, f"Wrong key {KEY[:5]}***{KEY[-4:]}"),
        failure(403, f"Bearer {KEY}"),
        failure(500, quote(KEY, safe="")),
        (200, "x " * 145 + KEY),
    ],
    ids=["masked", "whole", "escaped", "where-the-quote-is-cut"],
)
def test_an_echoed_key_reaches_no_error_and_no_log(server, keyed, reply, caplog):
    caplog.set_level(logging.DEBUG)
    server.replies = [reply]
    with pytest.raises(EndpointError) as raised:
        keyed.complete([HELLO], 5)
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert [part for part in (KEY[:5], KEY[-4:]) if part in shown] == []
    assert raised.value.__context__ is None


def test_an_echoed_key_reaches_no_results(server, keyed, tmp_path):
    server.replies = [completion(f"<answer>It is {KEY}.</answer>")]
    name = f"endpoint,model=m,base_url={server.url},api_key_variable=MY_KEY"
    bench(SYNTHETIC, [name], {"split": "dev[:1]"}, tmp_path)
    saved = "".join(path.read_text("utf-8") for path in tmp_path.glob("*.json*"))
    assert "It is [key]." in saved
    assert KEY not in saved


def test_a_placeholder_key_leaves_replies_alone(server, keyed, monkeypatch):
    monkeypatch.setenv("MY_KEY", "anything")
    server.replies = [completion("Ask me anything")]
    assert keyed.complete([HELLO], 5) == ["Ask me anything"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "http://me:SECRET@{address}"}, "cannot hold a user name"),
        ({"base_url": "http://{address}?key=SECRET"}, "cannot hold a user name"),
        ({"base_url": "{address}/SECRET"}, "must be an address"),
        ({"api_key_variable": "SECRET"}, "never the key itself"),
        ({"api_key": "SECRET"}, "Unknown option of an endpoint 'api_key'.*api_key_variable"),
        ({"api_key_variable": "TWO_LINES"}, "Copy it again"),
        ({"model": ""}, "model must be"),
        ({"temperature": -1}, "temperature must be"),
        ({"timeout": "soon"}, "timeout must be"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"max_retries": -1}, "max_retries must be"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"max_history": 1.5}, "max_history must be"),
    ],
)
def test_a_bad_option_is_refused_at_once_and_no_secret_is_repeated(
    server, monkeypatch, options, message
):
    monkeypatch.delenv("SECRET", raising=False)
    monkeypatch.setenv("TWO_LINES", "SECRET\nSECRET")
    options = {"model": "m", "base_url": server.url, **options}
    options["base_url"] = options["base_url"].format(address=server.url.removeprefix("http://"))
    with pytest.raises(OptionError, match=message) as raised:
        EndpointAgent(**options)
    assert "SECRET" not in str(raised.value)


def test_a_missing_client_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    monkeypatch.delitem(sys.modules, "convsearch_agents.lm.endpoint")
    with pytest.raises(MissingExtraError, match=r"\.\[endpoint\]"):
        load_agent("endpoint,model=m", driver=None, seed=0)


def test_an_endpoint_needs_no_torch(server):
    code = (
        "import sys; from convsearch_agents.lm import backends, pipeline, user;"
        f"model = backends.chat_model('m', '{server.url}');"
        f"print(model.complete([{HELLO}], 5), 'torch' in sys.modules)"
    )
    assert output_of(start_python("-c", code)).strip() == "['Hello'] False"


@contextmanager
def transformers_serve(model, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model]
    command += ["--device", "cpu", "--dtype", "float32", "--host", address[0]]
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with log.open("w") as file:
        process = subprocess.Popen(
            [*command, "--port", str(address[1])], env=variables, stdout=file, stderr=file
        )
    try:
        deadline = time.monotonic() + 300
        while not is_listening(address):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://{address[0]}:{address[1]}/v1"
    finally:
        process.terminate()
        process.wait()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


@pytest.mark.usefixtures("server")  # for its clean environment
def test_a_real_server_completes_chats_and_cuts_them_off(smollm, tmp_path):
    questions = [f"What is the capital of {country}?" for country in ("France", "Japan")]
    with transformers_serve(str(smollm), tmp_path / "server.log") as url:
        chat = EndpointChat(str(smollm), url, seed=0)
        replies = chat.complete([[{"role": "user", "content": each}] for each in questions], 10)
        agent = EndpointAgent(str(smollm), url, max_tokens=2, enable_thinking=False)
        actions = agent.act([first_state()])
    assert "Paris" in replies[0]
    assert "Tokyo" in replies[1]
    assert actions == [Action.forfeit()]
