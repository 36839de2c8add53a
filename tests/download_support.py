"""A server of files on loopback, which can break off or stall."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        state, wanted = self.server.state, self.headers.get("Range")
        state.requests.append((self.path, wanted, self.headers.get("Authorization")))
        body = state.files.get(self.path)
        start = int(wanted[6:-1]) if wanted and state.takes_ranges else None
        if body is None or (start or 0) >= len(body) > 0:
            return self.send_error(404 if body is None else 416)
        self.send_response(200 if start is None else 206)
        if start is not None:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body[start:])))
        self.end_headers()
        self.wfile.write(body[start : state.breaks_at])
        state.may_hang_up.wait()

    def log_message(self, *_):
        pass


@contextmanager
def file_server(files):
    """Gives the server's state, which a test may change."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        state = httpd.state = SimpleNamespace(
            url=f"http://127.0.0.1:{httpd.server_port}",
            files=files,
            requests=[],
            takes_ranges=True,
            breaks_at=None,
            may_hang_up=threading.Event(),
        )
        state.may_hang_up.set()
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield state
        finally:
            state.may_hang_up.set()
            httpd.shutdown()
