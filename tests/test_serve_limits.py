"""`convsearch serve` with slow and stalled clients, under a cap on memory and time."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from convsearch_env import Hit, Passage, RetrieverError
from convsearch_env.retrieval import BM25, Remote, protocol
from convsearch_env.retrieval.batching import MAX_BATCH_HITS
from convsearch_env.retrieval.server import listen, make_server

MEMORY_CAP_BYTES = 1_000_000_000
TEST_TIMEOUT_SECONDS = 60
SERVER_PROGRAM = f"""
import resource, signal, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP_BYTES}, {MEMORY_CAP_BYTES}))
signal.signal(signal.SIGINT, signal.default_int_handler)
from convsearch_cli.main import main
from convsearch_env.retrieval import protocol
protocol.CLIENT_TIMEOUT_SECONDS = 3600
sys.exit(main(["serve", sys.argv[1], "--port", "0"]))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA and /proc")


def encode_request(body, content_length=None):
    head = "POST /retrieve HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return (head % (content_length or len(body))).encode() + body


# Its response is about 200 MB.
LARGEST_REQUEST = encode_request(json.dumps({"queries": ["eel"] * 100, "topk": 1000}).encode())
STALLED_REQUESTS = {
    "no bytes": b"",
    "partial headers": b"POST /retrieve HTTP/1.1\r\nHo",
    "partial body": encode_request(b'{"queries": [', 100),
    "partial second request": encode_request(b'{"queries": []}') + b"POST /retr",
    "unread response": LARGEST_REQUEST,
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    passages = [Passage(str(n), "", f"eel den{n} " + "water " * 160) for n in range(1000)]
    built = BM25.build(passages, tmp_path_factory.mktemp("index"))
    built.search(["eel"])  # compiles the search outside the memory cap
    return built


@contextmanager
def start_server_process(index):
    """Its client timeout is an hour, so a stalled client stays for the whole test."""
    command = [sys.executable, "-c", SERVER_PROGRAM, index.folder]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        try:
            yield process, int(process.stdout.readline().rpartition(":")[2])
        finally:
            process.kill()


@contextmanager
def start_server_thread(retriever):
    with listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as pool:
        server = make_server(retriever, listener)
        running = pool.submit(server.run, [listener])
        try:
            yield server, listener.getsockname()[1]
        finally:
            server.should_exit = True
            running.result(TEST_TIMEOUT_SECONDS)


def open_connection(stack, port, request):
    address = "127.0.0.1", port
    connection = stack.enter_context(socket.create_connection(address, TEST_TIMEOUT_SECONDS))
    connection.sendall(request)
    return connection


def make_client(port):
    return Remote(f"http://127.0.0.1:{port}", timeout=TEST_TIMEOUT_SECONDS, retries=0)


def read_peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def wait_until(condition):
    for _ in range(TEST_TIMEOUT_SECONDS * 50):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail(f"The condition was still false after {TEST_TIMEOUT_SECONDS} s.")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
def test_serve_exits_despite_stalled_clients(index, signal_number):
    with start_server_process(index) as (process, port), ExitStack() as stack:
        connections = [open_connection(stack, port, data) for data in STALLED_REQUESTS.values()]
        assert connections[-1].recv(12) == b"HTTP/1.1 200"
        process.send_signal(signal_number)
        _, errors = process.communicate(timeout=TEST_TIMEOUT_SECONDS)
    assert process.returncode == (0 if signal_number == signal.SIGINT else -signal.SIGTERM)
    assert errors == ""


def test_serve_bounds_memory_and_answers_small_requests_beside_stalled_clients(index):
    with start_server_process(index) as (process, port), ExitStack() as stack:
        initial_memory = read_peak_memory(process)
        readers = [open_connection(stack, port, LARGEST_REQUEST) for _ in range(16)]
        assert all(reader.recv(12) == b"HTTP/1.1 200" for reader in readers)
        for _ in range(100):
            open_connection(stack, port, LARGEST_REQUEST)
        partial_upload = encode_request(b" " * (protocol.MAX_BYTES - 1), protocol.MAX_BYTES)
        for _ in range(4):
            open_connection(stack, port, partial_upload)
        for _ in range(12):
            (uploader := open_connection(stack, port, b"")).settimeout(0.2)
            with suppress(TimeoutError):
                uploader.sendall(partial_upload)
        assert make_client(port).search(["den7"]) == index.search(["den7"])
        # Unbounded, the responses would take 23 GB and the uploads 0.5 GB.
        assert read_peak_memory(process) - initial_memory < 600_000_000
        stack.close()
        queries = ["eel " * 100_000, "den7"]  # needs a slot of each kind
        assert make_client(port).search(queries, 1000) == index.search(queries, 1000)


@pytest.mark.parametrize("name", STALLED_REQUESTS)
def test_server_drops_a_stalled_connection(index, monkeypatch, name):
    monkeypatch.setattr(protocol, "CLIENT_TIMEOUT_SECONDS", 0.5)
    with start_server_thread(index) as (server, port), ExitStack() as stack:
        connection, state = open_connection(stack, port, b""), server.server_state
        wait_until(lambda: state.connections)
        connection.sendall(STALLED_REQUESTS[name])
        wait_until(lambda: not state.connections and not state.tasks)
        if name == "partial body":
            assert connection.recv(12) == b"HTTP/1.1 408"


def test_server_does_not_count_its_own_search_against_the_client_timeout(monkeypatch):
    def search(queries, k):
        time.sleep(1)
        return [[Hit("a", "", "eel", 1.0)] for _ in queries]

    monkeypatch.setattr(protocol, "CLIENT_TIMEOUT_SECONDS", 0.5)
    with start_server_thread(SimpleNamespace(search=search)) as (_, port):
        assert make_client(port).search(["eel"])[0][0].id == "a"


@pytest.mark.parametrize(
    ("queries", "k"),
    [(["eel"] * 25, 1000), (["eel"] * 3000, 1), (["eel" * 200_000] * 3, 1)],
    ids=["hits", "queries", "characters"],
)
def test_server_splits_a_large_request_and_keeps_its_order(queries, k):
    batch_sizes = []

    def search(batch, k):
        batch_sizes.append(len(batch))
        return [[Hit(query.split()[0], "", "water " * 50, 1.0)] * k for query in batch]

    request = {"queries": [f"{n} {query}" for n, query in enumerate(queries)], "topk": k}
    with start_server_thread(SimpleNamespace(search=search)) as (_, port):
        url = f"http://127.0.0.1:{port}/retrieve"
        response = httpx2.post(url, json=request, trust_env=False, timeout=TEST_TIMEOUT_SECONDS)
    ids = [[document["id"] for document in documents] for documents in response.json()["result"]]
    assert ids == [[str(n)] * k for n in range(len(queries))]
    assert len(batch_sizes) == 3
    assert max(batch_sizes) * k <= MAX_BATCH_HITS


def test_server_failure_after_the_first_chunk_is_a_client_error(caplog):
    def search(queries, k):
        if "fail" in queries:
            raise ValueError("disk error")
        return [[Hit("a", "", "water " * 50, 1.0)] * k for _ in queries]

    with (
        start_server_thread(SimpleNamespace(search=search)) as (_, port),
        pytest.raises(RetrieverError, match="RemoteProtocolError"),
    ):
        make_client(port).search(["eel"] * 10 + ["fail"], 1000)
    assert "disk error" in caplog.text


def test_server_returns_503_past_max_connections(index, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_CONNECTIONS", 4)
    with start_server_thread(index) as (server, port), ExitStack() as stack:
        for _ in range(4):
            open_connection(stack, port, b"")
        wait_until(lambda: len(server.server_state.connections) == 4)
        with pytest.raises(RetrieverError, match="HTTP 503"):
            make_client(port).search(["eel"])
