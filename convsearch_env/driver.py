"""Steps many chosen episodes at once. The environments, evaluation and training all use it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gymnasium.error import ResetNeeded
from msgspec.structs import astuple

from convsearch_env.actions import Action
from convsearch_env.corpus import index_behind, open_retriever
from convsearch_env.errors import OptionError
from convsearch_env.options import Options
from convsearch_env.records import Turn
from convsearch_env.registration import registered_arguments
from convsearch_env.retrieval.base import Retriever, retrieve
from convsearch_env.retrieval.domains import DomainRetriever
from convsearch_env.rules import Episode, Move, StepResult, advance, begin, expand, read
from convsearch_env.users import ClarifyingQuestion, as_user, replies_of


class Driver:
    """The data, the retriever and the rules of one environment, with no episode of its own.

    >>> driver = Driver.make("ConvSearch-Synthetic-v0", split="dev", episode="turn")
    >>> group = [driver.start("dev-0:1")] * 2
    >>> [step.action for step in driver.step(group, ["<noanswer/>", "hmm"])]
    ['noanswer', 'invalid']

    Attributes:
        data: The benchmark and the conversations that the `split` argument selects.
        corpus: What is searched, in words for a table: "pooled", "pooled+train", "full" or "own".
        index: What lists the retriever's passages, or None if it does not show them.
        episode_ids: The ids that `start` takes, in the order of the data.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.rules = options.rules()
        self.data = options.selection()
        self.rules.reward.check_data(self.data.turns.values())
        self._user = as_user(self.data.benchmark.user if options.user is None else options.user)
        episodes = self.data.by_turn if options.episode == "turn" else self.data.by_conversation
        self._episodes, self.episode_ids = episodes.turns, episodes.ids
        self.retriever, self.corpus = open_retriever(options, self.data)
        self.index = index_behind(self.retriever)

    @classmethod
    def make(cls, env_id: str, **arguments: Any) -> Driver:
        """Takes the environment's arguments but `render_mode`."""
        return cls(Options.of(registered_arguments(env_id) | arguments))

    def start(self, episode_id: str) -> Episode:
        turns = self._episodes.get(episode_id) if isinstance(episode_id, str) else None
        if turns is None:
            raise OptionError(
                f"There is no episode {episode_id!r}. Choose one of `episode_ids`, "
                f"such as {self.episode_ids[0]!r}."
            )
        return begin(self.rules, episode_id, turns)

    def step(
        self, episodes: Sequence[Episode], actions: Sequence[Action | str]
    ) -> list[StepResult]:
        """One action per episode, with at most one call to the user and to each retriever.

        If either raises, no episode has changed, and the step can be sent again.
        """
        check_action_count(actions, len(episodes))
        rules = self.rules
        moves: list[Move] = []
        asking = []
        for episode, action in zip(episodes, actions, strict=True):
            if episode.over:
                raise ResetNeeded("The episode has ended. Start another with reset.")
            move = read(rules, episode.state, action)
            if move.effect == "clarify" and not rules.clarify_ends_turn:
                asking.append(len(moves))
            moves.append(move)
        if asking:
            self._ask_user(episodes, moves, asking)
        queries = [move.query for move in moves if move.query is not None]
        turns = (episodes[i].turn for i, move in enumerate(moves) if move.query is not None)
        found = iter(self.route_queries(turns, queries, retrieve, rules.top_k) if queries else ())
        return [
            advance(rules, episodes[index], move, () if move.query is None else next(found))
            for index, move in enumerate(moves)
        ]

    def route_queries[Result](
        self,
        turns: Iterable[Turn],
        queries: Sequence[str],
        search: Callable[[Retriever, Sequence[str], int], list[Result]],
        k: int,
    ) -> list[Result]:
        """Calls `search` on the retriever of each query's turn, in one batch per domain."""
        if not isinstance(self.retriever, DomainRetriever):
            return search(self.retriever, queries, k)
        domain_by_conversation = self.data.whole.domain_by_conversation
        indices_by_domain: dict[str, list[int]] = {}
        for index, turn in enumerate(turns):
            # A question typed in `play` has no domain, and searches all of them.
            domain = domain_by_conversation.get(turn.conversation_id, "")
            indices_by_domain.setdefault(domain, []).append(index)
        results: dict[int, Result] = {}
        for domain, indices in indices_by_domain.items():
            retriever = self.retriever.retrievers.get(domain, self.retriever)
            batch = search(retriever, [queries[index] for index in indices], k)
            results.update(zip(indices, batch, strict=True))
        return [results[index] for index in range(len(queries))]

    def _ask_user(self, episodes: Sequence[Episode], moves: list[Move], asking: list[int]) -> None:
        questions = [
            ClarifyingQuestion(moves[index].text, episodes[index].state, episodes[index].turn)
            for index in asking
        ]
        for index, reply in zip(asking, replies_of(self._user, questions), strict=True):
            moves[index] = expand(episodes[index].state, moves[index], reply)

    def __reduce__(self) -> tuple[type[Driver], tuple[Options]]:
        return type(self), (self.options,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Driver:
        # The environment's `spec` holds the arguments too, and a retriever may hold a corpus.
        memo.update({id(argument): argument for argument in astuple(self.options)})
        return self


def check_action_count(actions: Sequence[Action | str], expected: int) -> None:
    if isinstance(actions, str) or not hasattr(actions, "__len__"):
        raise OptionError(f"Expected a list of {expected} actions, not {type(actions).__name__}.")
    if len(actions) != expected:
        raise OptionError(f"Expected {expected} actions, one per episode, not {len(actions)}.")
