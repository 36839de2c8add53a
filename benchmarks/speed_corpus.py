"""The speed corpus: TopiOCQA dev's 1,940 gold passages and 100,000 distractors.

It is for timings only. The published ones used Wikipedia leads that the product cannot download,
and whose ids and section names distinguish them from gold passages.
"""

import sys
from pathlib import Path
from typing import Any

from tracks import TOPIOCQA

from convsearch_env import Driver
from convsearch_env.data import sample
from convsearch_env.folders import default_data_dir

SPEED_CORPUS_SIZE = 101_940
LEADS_PATH = default_data_dir() / "wikipedia" / "distractors.tsv.gz"
SAMPLE_PATH = default_data_dir() / sample.PATH


def find_distractors() -> Path:
    """The Wikipedia leads, or else the downloadable sample. Exits if neither file exists."""
    for path in (LEADS_PATH, SAMPLE_PATH):
        if path.is_file():
            return path
    sys.exit(
        f"The speed corpus needs about 100,000 passages, and {LEADS_PATH} does not exist. "
        f"Run `convsearch data get {sample.NAME}` to use a sample of TopiOCQA's corpus instead, or "
        "write your own passages to that path (docs/retrieval.md, Passage files)."
    )


def get_corpus_arguments() -> dict[str, Any]:
    """The environment arguments that select the speed corpus for TopiOCQA dev."""
    path = find_distractors()
    # Given by name, the sample omits the passages that are also gold.
    return {"corpus": "pooled", "distractors": sample.NAME if path == SAMPLE_PATH else path}


def make_speed_driver(split: str = "dev", **arguments: Any) -> Driver:
    """`split` is TopiOCQA's dev or a slice of it."""
    return TOPIOCQA.make_driver(split, **get_corpus_arguments(), **arguments)
