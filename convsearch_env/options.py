"""The arguments of `gym.make`, declared and checked in one place."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from convsearch_env import prompts
from convsearch_env.actions import KINDS, ActionKind, kind_table
from convsearch_env.data import sample
from convsearch_env.data.passages import PassageSource
from convsearch_env.data.selection import Selection, benchmark_named, select
from convsearch_env.errors import OptionError, not_one_of, require_integer
from convsearch_env.folders import default_data_dir
from convsearch_env.hub import located
from convsearch_env.parsing import Parser
from convsearch_env.retrieval.analysis import LATEST_ANALYSIS
from convsearch_env.retrieval.base import Retriever
from convsearch_env.retrieval.remote import Remote, is_url
from convsearch_env.rewards import Reward
from convsearch_env.rules import EXTRA_STEPS, Rules
from convsearch_env.users import ReplyFunction, User

PathArgument = str | os.PathLike[str]
POOLED_CORPORA = ("pooled", "pooled+train")
CORPORA = (*POOLED_CORPORA, "full")
RETRIEVERS = ("bm25", "rank-bm25", "dense", "hybrid")
_CHOICES = {
    "episode": ("conversation", "turn"),
    "history": ("gold", "agent"),
    "clarify": ("expand", "end"),
}


class Options(Struct, frozen=True, kw_only=True):
    """Every argument of the environment but `render_mode`. `docs/environment.md` explains them.

    None stands for the benchmark's own default.
    """

    benchmark: str = "Synthetic"
    split: str | None = None
    domain: str | None = None
    data_dir: PathArgument | None = None
    dataset: Any = None
    corpus: PassageSource | None = None
    distractors: PassageSource | None = None
    retriever: PathArgument | Retriever = "bm25"
    encoder: PathArgument | None = None
    bm25_analysis: int = LATEST_ANALYSIS
    top_k: int = 3
    passage_words: int = 256
    max_searches: int = 3
    episode: str = "conversation"
    history: str = "gold"
    clarify: str = "expand"
    user: User | ReplyFunction | None = None
    reward: str | Reward = "convagent"
    actions: Sequence[str | ActionKind] = tuple(KINDS)
    prompt: str = prompts.DEFAULT_PROMPT

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Options:
        """Checked options with absolute paths, which mean the same in any other process."""
        values = dict(arguments)
        for name, value in values.items():
            if name == "render_mode":
                raise OptionError("Only gym.make and gym.make_vec render. Leave out render_mode.")
            if name not in cls.__struct_fields__:
                raise not_one_of("argument", name, [*cls.__struct_fields__[1:], "render_mode"])
            if name in _CHOICES and value not in _CHOICES[name]:
                raise not_one_of(name, value, _CHOICES[name])
        values["data_dir"] = values.get("data_dir") or default_data_dir()
        if not isinstance(values["data_dir"], str | os.PathLike):
            raise OptionError(f"data_dir must be a folder's path, not {values['data_dir']!r}.")
        if is_url(values.get("retriever")):
            values["retriever"] = Remote(values["retriever"])
        names = {"corpus": CORPORA, "distractors": (sample.NAME,), "retriever": RETRIEVERS}
        for name in ("data_dir", "dataset", "corpus", "distractors", "retriever"):
            value = values.get(name)
            if isinstance(value, str | os.PathLike) and value not in names.get(name, ()):
                values[name] = Path(value).expanduser().absolute()
                if name in names and isinstance(value, str) and not values[name].exists():
                    raise not_one_of(name, value, [*names[name], "an existing path"])
        if values.get("encoder") is not None:
            retriever = values.get("retriever")
            if not (isinstance(retriever, Path) or retriever in ("dense", "hybrid")):
                raise OptionError(
                    "encoder is for retriever='dense', 'hybrid' or a dense index's folder. "
                    "Leave it out."
                )
            values["encoder"] = located(values["encoder"])
        if "bm25_analysis" in values:
            version = require_integer("bm25_analysis", values["bm25_analysis"], 1, LATEST_ANALYSIS)
            values["bm25_analysis"] = version
        return cls(**values)

    @property
    def benchmark_folder(self) -> Path:
        return Path(self.data_dir or default_data_dir()) / self.benchmark.lower()

    @property
    def builds_index(self) -> bool:
        """Whether `retriever` names a back end for `corpus`, instead of bringing its own corpus."""
        return isinstance(self.retriever, str) and self.retriever in RETRIEVERS

    @property
    def replies(self) -> tuple[str, ...]:
        """The kinds of action that a turn may list as right."""
        kinds = {**KINDS, **kind_table(self.actions)}.values()
        return tuple(kind.name for kind in kinds if kind.effect in ("reply", "clarify"))

    def selection(self) -> Selection:
        benchmark, folder = benchmark_named(self.benchmark), self.benchmark_folder
        return select(benchmark, self.split, self.domain, folder, self.dataset, self.replies)

    def rules(self) -> Rules:
        if not isinstance(self.prompt, str):
            raise OptionError(f"prompt must be text, not {type(self.prompt).__name__}.")
        kinds = kind_table(self.actions)
        searches = require_integer("max_searches", self.max_searches, 0)
        return Rules(
            kinds=kinds,
            parser=Parser(kinds),
            instructions=prompts.instructions(
                self.prompt, kinds.values(), searches, searches + EXTRA_STEPS
            ),
            reward=self.reward if isinstance(self.reward, Reward) else Reward.preset(self.reward),
            max_searches=searches,
            top_k=require_integer("top_k", self.top_k, 1, prompts.MAX_TOP_K),
            passage_words=require_integer("passage_words", self.passage_words, 1),
            clarify_ends_turn=self.clarify == "end",
            gold_history=self.history == "gold",
            noanswer_text=benchmark_named(self.benchmark).noanswer_text,
        )
