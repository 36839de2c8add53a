"""`convsearch serve`."""

import argparse
from contextlib import suppress
from typing import Any

from convsearch_env.extras import needs_extra
from convsearch_env.plurals import number_of
from convsearch_env.retrieval import Hybrid, open_index


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="share an index over HTTP",
        description="Serve an index at Search-R1's /retrieve. Several are fused by rank.",
    )
    parser.add_argument("folders", nargs="+", metavar="INDEX_DIR")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="0.0.0.0 opens it to other machines, with no password (default: %(default)s)",
    )
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: %(default)s")
    parser.add_argument("--encoder", metavar="MODEL", help="where a dense index's model now is")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    with needs_extra("serve"):
        from convsearch_env.retrieval.server import listen, serve
    indexes = [open_index(folder, parsed.encoder) for folder in parsed.folders]
    retriever = Hybrid(*indexes) if len(indexes) > 1 else indexes[0]
    with listen(parsed.host, parsed.port) as listener:
        retriever.search(["warm"], 1)  # loads the kernel or the encoder before any client waits
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        passages = number_of(len(indexes[0]), "passage")
        print(f"Serving {passages} at http://{address}:{port}", flush=True)
        with suppress(KeyboardInterrupt):
            serve(retriever, listener)
