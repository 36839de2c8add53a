"""Retrievers. Only a first build or search imports numba, FAISS or torch."""

from convsearch_env.records import Hit, Passage
from convsearch_env.retrieval.analysis import LUCENE_STOPWORDS, BM25Settings
from convsearch_env.retrieval.base import Retriever
from convsearch_env.retrieval.bm25 import BM25
from convsearch_env.retrieval.cache import open_index
from convsearch_env.retrieval.dense import Dense
from convsearch_env.retrieval.encoder import Encoder
from convsearch_env.retrieval.hybrid import Hybrid
from convsearch_env.retrieval.reference import RankBM25
from convsearch_env.retrieval.remote import Remote

__all__ = [
    "BM25",
    "LUCENE_STOPWORDS",
    "BM25Settings",
    "Dense",
    "Encoder",
    "Hit",
    "Hybrid",
    "Passage",
    "RankBM25",
    "Remote",
    "Retriever",
    "open_index",
]
