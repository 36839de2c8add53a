"""The three tracks of docs/leaderboard.md, on which the scripts report scores."""

import sys
from typing import Any, NamedTuple

from convsearch_env import Driver, MissingDataError


class Track(NamedTuple):
    """Scripts train and tune on `train_split` only."""

    benchmark: str
    train_split: str
    evaluation_split: str
    corpus: str

    @property
    def env_id(self) -> str:
        return f"ConvSearch-{self.benchmark}-v0"

    @property
    def train_arguments(self) -> dict[str, Any]:
        return {"split": self.train_split, "corpus": self.corpus}

    @property
    def evaluation_arguments(self) -> dict[str, Any]:
        return {"split": self.evaluation_split, "corpus": self.corpus}

    def make_driver(self, split: str, **arguments: Any) -> Driver:
        """Exits without a traceback if a data file is missing and cannot be downloaded."""
        try:
            return Driver.make(self.env_id, **{"split": split, "corpus": self.corpus} | arguments)
        except MissingDataError as error:
            sys.exit(str(error))

    def build_indexes(self) -> None:
        """Downloads the files and caches the indexes of both splits."""
        for split in (self.train_split, self.evaluation_split):
            self.make_driver(split)


TOPIOCQA = Track("TopiOCQA", "train", "dev", "pooled+train")
MTRAG = Track("MTRAG", "human", "un", "full")
CLARIFICATION = Track("INSCIT", "train", "dev", "pooled+train")
TRACKS = {"topiocqa": TOPIOCQA, "mtrag": MTRAG, "clarification": CLARIFICATION}
# Not a track, since its scores are no evidence about real conversations. It needs no download.
SYNTHETIC = Track("Synthetic", "train", "test", "pooled")
