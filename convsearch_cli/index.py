"""`convsearch index` and `convsearch verify`."""

import argparse
from typing import Any

from convsearch_env import OptionError
from convsearch_env.plurals import number_of
from convsearch_env.retrieval import BM25, Dense, Encoder, open_index
from convsearch_env.retrieval.encoder import DEFAULT_ENCODER, POOLINGS

_BM25 = ("k1", "b", "stemmer", "stopwords")
_ENCODER = ("model", "pooling", "query_prefix", "passage_prefix", "max_tokens")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "index",
        help="build an index of passages",
        description="Build a BM25 index, or a dense one.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("passages", metavar="PASSAGES", help="a file, or a folder of documents")
    parser.add_argument("folder", metavar="INDEX_DIR", help="a new or empty folder")
    parser.add_argument("--overwrite", action="store_true", help="replace an index that is there")
    bm25 = parser.add_argument_group("BM25")
    bm25.add_argument("--k1", type=float, metavar="X", help="default: 0.9")
    bm25.add_argument("--b", type=float, metavar="X", help="default: 0.4")
    bm25.add_argument(
        "--stemmer",
        type=lambda name: None if name == "none" else name,
        metavar="LANGUAGE",
        help="or none (default: english)",
    )
    bm25.add_argument(
        "--stopwords",
        type=lambda text: text.replace(",", " ").split(),
        metavar="WORD,WORD",
        help="or '' for none (default: Lucene's English ones)",
    )
    dense = parser.add_argument_group("dense", "Run the command again after an interruption.")
    dense.add_argument("--dense", action="store_true", help="implied by any of the following")
    dense.add_argument(
        "--encoder", dest="model", metavar="MODEL", help=f"default: {DEFAULT_ENCODER}"
    )
    own = "default: the model's own"
    dense.add_argument("--pooling", choices=POOLINGS, help=own)
    dense.add_argument("--query-prefix", metavar="TEXT", help=own)
    dense.add_argument("--passage-prefix", metavar="TEXT", help=own)
    dense.add_argument("--max-tokens", type=int, metavar="N", help=f"{own}, up to 512")
    source = dense.add_mutually_exclusive_group()
    source.add_argument("--compressed", action="store_true", help="smaller and faster; not exact")
    source.add_argument("--faiss", metavar="FILE", help="take the vectors from this index")
    parser.set_defaults(run=_build)

    summary = "compare an index's files with their checksums"
    verify = commands.add_parser("verify", help=summary, description=f"{summary.capitalize()}.")
    verify.add_argument("folder", metavar="INDEX_DIR")
    verify.set_defaults(run=_verify)


def _build(parsed: argparse.Namespace) -> None:
    given, paths = vars(parsed), (parsed.passages, parsed.folder)
    overwrite = "overwrite" in given
    bm25, encoding = (
        {key: given[key] for key in keys if key in given} for keys in (_BM25, _ENCODER)
    )
    index: BM25 | Dense
    if not (encoding or given.keys() & {"dense", "compressed", "faiss"}):
        index = BM25.build(*paths, **bm25, overwrite=overwrite)
    elif bm25:
        raise OptionError(f"--{min(bm25)} is for BM25, and this index is dense. Leave it out.")
    elif "faiss" in given:
        encoder = Encoder(**encoding)
        index = Dense.from_faiss(parsed.faiss, *paths, encoder=encoder, overwrite=overwrite)
    else:
        encoder, compressed = Encoder(**encoding), "compressed" in given
        index = Dense.build(*paths, encoder=encoder, compressed=compressed, overwrite=overwrite)
    print(f"Indexed {number_of(len(index), 'passage')} in {index.folder}")


def _verify(parsed: argparse.Namespace) -> None:
    index = open_index(parsed.folder)
    index.verify()
    print(f"The index of {number_of(len(index), 'passage')} in {index.folder} is whole.")
