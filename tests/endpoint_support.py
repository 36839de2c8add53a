"""A scripted OpenAI-compatible server on loopback, and a scripted chat model."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from convsearch_agents.lm import access


def completion(text, finish_reason="stop", **message_fields):
    message = {"role": "assistant", "content": text, **message_fields}
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}]}


def failure(status, message="It went wrong", **fields):
    return status, {"error": {"message": message, **fields}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.paths.append(self.path)
        status, reply, *headers = self.server.respond(body, self.headers)
        if isinstance(reply, Iterator):
            self._send_stream(status, reply, dict(*headers))
            return
        is_page = isinstance(reply, str)
        data = (reply if is_page else json.dumps(reply)).encode()
        with suppress(ConnectionError):  # the client has given up
            self.send_response(status)
            self.send_header("Content-Type", "text/html" if is_page else "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(data)

    def _send_stream(self, status, chunks, headers):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *arguments):
        """Keeps the tests' output clean."""


class Server(ThreadingHTTPServer):
    """Gives the `replies` in order and repeats the last. One may be a function of the request."""

    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.bodies, self.headers = [completion("Hello")], [], []
        self.paths = []
        self.closing = threading.Event()
        self._lock = threading.Lock()

    def respond(self, body, headers):
        with self._lock:
            reply = self.replies[min(len(self.bodies), len(self.replies) - 1)]
            self.bodies.append(body)
            self.headers.append(headers)
        return reply(body) if callable(reply) else reply


@contextmanager
def serving():
    """A `Server`, with the user's keys out of reach and even the default address on loopback."""
    with Server() as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("OPENAI_")]:
            patch.delenv(name)
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(access, "OPENAI_URL", f"{server.url}/default")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()


class ScriptedChat:
    """Gives the replies in order and repeats the last, and records the prompts of each call."""

    def __init__(self, *replies):
        self._replies, self.calls, self.prompts = replies, [], []

    def complete(self, chats, max_tokens):
        start, last = len(self.prompts), len(self._replies) - 1
        self.calls.append((len(chats), max_tokens))
        self.prompts += ["\n".join(message["content"] for message in chat) for chat in chats]
        return [self._replies[min(index, last)] for index in range(start, len(self.prompts))]
