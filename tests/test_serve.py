"""`convsearch serve` and its client, over loopback."""

import json
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import httpx2
import pytest
import uvicorn

from convsearch_cli.main import main
from convsearch_env import Action, Hit, OptionError, Passage, RetrieverError
from convsearch_env.retrieval import BM25, Remote, protocol
from convsearch_env.retrieval.server import listen, make_app, make_server

PASSAGES = [
    Passage("0", "Glass Harbor", "The port opened in 1702."),
    Passage("a b", 'The "Salt"\nRoad', '"Salt"\nleft the port by cart, past Zürich.'),
    Passage("2", "", "No title, but a port."),
]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return BM25.build(PASSAGES, tmp_path_factory.mktemp("index"))


@contextmanager
def command(index):
    arguments = [sys.executable, "-m", "convsearch_cli", "serve", index.folder, "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url(index):
    with command(index) as (_, address):
        yield address


def post(url, **request):
    return httpx2.post(f"{url}/retrieve", json=request, trust_env=False)


def test_the_client_gets_the_hits_of_the_index(index, url, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "unusable://proxy")
    queries = ["port", "", "zürich \ud800 salt", "zzqx"] * 100
    client = pickle.loads(pickle.dumps(Remote(f"{url}/retrieve/")))
    assert url.startswith("http://127.0.0.1:")
    assert client.search(queries, 2) == index.search(queries, 2)
    assert client.search([]) == []


def test_both_of_search_r1_s_modes(url):
    (scored,) = post(url, queries=["opened"], topk=1, return_scores=True).json()["result"][0]
    assert scored["document"]["contents"] == '"Glass Harbor"\nThe port opened in 1702.'
    assert scored["score"] > 0
    assert post(url, queries=["opened", "zzqx"]).json() == {"result": [[scored["document"]], []]}
    assert post(url, queries=[]).json() == {"result": []}
    for default in (None, 0):
        assert len(post(url, queries=["port"], topk=default).json()["result"][0]) == 3


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"queries": "port"}, "Expected `array`"),
        ({"queries": ["a"], "topk": -1}, ">= 0"),
        ({"queries": ["a"], "topk": 1001}, "<= 1000"),
        ({"queries": ["a"] * 101, "topk": 1000}, "above 100,000"),
        ({"queries": ["a" * 1_000_001]}, "length <= 1000000"),
    ],
)
def test_a_bad_request_is_told_the_cause(url, request_, cause):
    reply = post(url, **request_)
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]


def test_limits_health_and_foreign_names(url):
    assert post(url, queries=["a" * protocol.MAX_BYTES]).status_code == 413
    with httpx2.Client(trust_env=False) as client:
        assert client.get(f"{url}/health").json() == {"status": "ok"}
        assert client.get(f"{url}/health", headers={"Host": "page.invalid"}).status_code == 400
    with pytest.raises(RetrieverError, match=r"refused the search.*1000"):
        Remote(url).search(["port"], 1001)


def test_bench_resume_rejects_changed_server_corpus(index, tmp_path, capsys):
    def run_bench(served_index, port, agent):
        with listen("127.0.0.1", port) as listener:
            port, server = listener.getsockname()[1], make_server(served_index, listener)
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            arguments = ["--split=dev[:1]", f"--env=retriever=http://127.0.0.1:{port}", "--resume"]
            try:
                return port, main(["bench", *arguments, "--agent", agent, f"--out={tmp_path}/out"])
            finally:
                server.should_exit = True
                thread.join()

    port, status = run_bench(index, 0, "question")
    assert (status, run_bench(index, port, "history")[1]) == (0, 0)
    assert run_bench(BM25.build(PASSAGES[:2], tmp_path / "other"), port, "random")[1] == 2
    assert "the corpus has changed" in capsys.readouterr().err


def test_a_port_that_is_taken(index, url, capsys):
    assert main(["serve", str(index.folder), "--port", url.rpartition(":")[2]]) == 2
    assert "Cannot listen" in capsys.readouterr().err


def test_a_server_killed_in_mid_episode_is_an_error(index):
    with command(index) as (process, address):
        env = gym.make("ConvSearch-Synthetic-v0", split="dev[:1]", retriever=address)
        env.reset(seed=0)
        assert "1702" in env.step(Action.search("opened"))[0]
        process.kill()
        process.wait()
        with pytest.raises(RetrieverError, match="Check that the server is running"):
            env.step(Action.search("salt"))


def test_concurrent_requests_share_searches_and_each_gets_its_own_result():
    class Slow:
        calls = 0

        def search(self, queries, k):
            self.calls += 1
            time.sleep(0.1)
            if "fail" in queries:
                raise ValueError("no such luck")
            return [[Hit(query, "", str(k), 1.0)] for query in queries]

    server = uvicorn.Server(uvicorn.Config(make_app(slow := Slow()), log_level="critical"))
    with listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(33) as pool:
        client = Remote(f"http://127.0.0.1:{listener.getsockname()[1]}", retries=0)
        pool.submit(server.run, [listener])
        try:
            found = list(pool.map(lambda n: client.search([str(n), "x"], 1 + n % 2), range(32)))
            with pytest.raises(RetrieverError, match="no such luck"):
                client.search(["fail"])
        finally:
            server.should_exit = True
    for n, (own, other) in enumerate(found):
        assert (own[0].id, own[0].text, other[0].id) == (str(n), str(1 + n % 2), "x")
    assert slow.calls < 24


@contextmanager
def scripted(*replies):
    """A server that gives these statuses and bodies in turn, and says nothing for None."""
    requests, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if (reply := replies[len(requests) - 1]) is None:
                over.wait()
                return
            self.send_response(reply[0])
            self.end_headers()
            self.wfile.write(reply[1].encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            over.set()
            server.shutdown()


def test_the_client_reads_both_of_search_r1_s_documents_after_a_retry():
    row = {"id": 7, "contents": '"Glass Harbor"\nThe port opened.'}
    stored = {"title": "Eel", "text": "A fish.", "contents": '"Eel"\nA fish.'}
    result = [[{"document": row, "score": 0.5}, {"document": stored, "score": 0}]]
    with scripted((503, "busy"), (200, json.dumps({"result": result}))) as (url, requests):
        ((first, second),) = Remote(url).search(["port"], 2)
    assert first == Hit("7", "Glass Harbor", "The port opened.", 0.5)
    assert (second.title, second.text) == ("Eel", "A fish.")
    assert requests == [{"queries": ["port"], "topk": 2, "return_scores": True}] * 2


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([(200, "<html>Sign in</html>")], "<html>Sign in"),
        ([(200, '{"result": []}')], "0 lists of hits for 1"),
        ([(200, '{"result": [[{"document": {"id": 1}, "score": 1}]]}')], "has no text"),
        ([(404, "Not Found")], "HTTP 404"),
        ([(502, "<h1>Bad Gateway</h1>")] * 2, "HTTP 502.*Bad Gateway"),
        ([None] * 2, "ReadTimeout"),
    ],
)
def test_a_failure_has_its_cause_and_is_never_no_results(replies, cause):
    with scripted(*replies) as (url, requests), pytest.raises(RetrieverError, match=cause):
        Remote(url, timeout=120 if replies[0] else 0.5, retries=1).search(["port"])
    assert len(requests) == len(replies)


@pytest.mark.parametrize(
    "address",
    ["localhost:8000", "http://", "http://localhost:x", "http://me:secret@localhost"],
)
def test_a_bad_address_is_refused_and_not_repeated(address):
    with pytest.raises(OptionError, match="looks like") as error:
        Remote(address)
    assert "secret" not in str(error.value)
