"""Whole turns at the level of tokens, for any trainer."""

from collections.abc import Sequence

from msgspec import Struct

from convsearch_agents.lm.framing import Framing
from convsearch_agents.lm.generation import Completion, Generator, Request
from convsearch_agents.training.stepping import step_distinct
from convsearch_env import Action, Driver, OptionError, TurnResult
from convsearch_env.rules import Episode, StepResult

type _Shown = dict[tuple[int, ...], list[int] | None]


class Rollout(Struct, frozen=True):
    """One turn, as the model saw and wrote it. `ids`, `mask` and `log_probs` run in parallel.

    Attributes:
        ids: The opening, and then sampled ids and observations in turn. It ends with an action.
        mask: True at sampled ids. It is the mask of the loss, and not of attention.
        log_probs: Of the sampled ids, and 0 elsewhere.
        spans: Where each step's action starts and ends in `ids`.
        rewards: Each step's reward. They sum to `result.total`.
        forfeited: Whether the turn ran out of tokens.
    """

    ids: list[int]
    mask: list[bool]
    log_probs: list[float]
    spans: list[tuple[int, int]]
    rewards: list[float]
    forfeited: bool
    result: TurnResult

    @property
    def opening_length(self) -> int:
        """Where other trainers cut `ids` into a prompt and a response."""
        return self.spans[0][0]


class LiveTurn:
    """A turn that is being played: generate for `request`, step the driver, `record`, and again.

    Attributes:
        request: For the next action. With None the context is full, and nothing is to be generated.
    """

    def __init__(self, framing: Framing, episode: Episode, opening: list[int]) -> None:
        self._framing, self.episode = framing, episode
        self.request: Request | None = framing.request(episode.state, opening)
        self._ids: list[int] = []
        self._mask: list[bool] = []
        self._log_probs: list[float] = []
        self._spans: list[tuple[int, int]] = []
        self._rewards: list[float] = []

    def action(self, completion: Completion) -> Action | str:
        if self.request is None:
            return Action.forfeit()
        return self._framing.action(self.request, completion.ids)

    def record(
        self, completion: Completion, step: StepResult, shown: _Shown | None = None
    ) -> Rollout | None:
        """Moves on by the step of this completion's action, and gives the rollout once it is whole.

        Turns that pass the same `shown` encode an observation that they share only once.
        """
        self._add(completion, step.reward)
        if step.result is not None:
            fields = self._ids, self._mask, self._log_probs, self._spans, self._rewards
            return Rollout(*fields, self.action(completion) == Action.forfeit(), step.result)
        self.episode, state = step.episode, step.episode.state
        shown = {} if shown is None else shown
        if (key := (id(step), *self._ids)) not in shown:
            shown[key] = self._framing.observation(state, self._ids)
        news = shown[key]
        self.request = None if news is None else self._framing.request(state, self._ids + news)
        return None

    def _add(self, completion: Completion, reward: float) -> None:
        if self.request is None:
            self._rewards[-1] += reward
            return
        start = len(self.request.context)
        observed = start - len(self._ids)
        self._ids = [*self.request.context, *completion.ids]
        self._mask += [False] * observed + [True] * len(completion.ids)
        self._log_probs += [0.0] * observed + completion.log_probs
        self._spans.append((start, len(self._ids)))
        self._rewards.append(reward)


def require_single_turns(driver: Driver) -> None:
    if driver.options.episode != "turn":
        raise OptionError('Rollouts are single turns. Make the driver with episode="turn".')


def roll_out(
    generator: Generator,
    framing: Framing,
    turns: Sequence[tuple[Driver, str]],
    group_size: int = 1,
) -> list[Rollout]:
    """Plays each turn `group_size` times. A turn is its driver and its episode's id."""
    for driver, _ in turns:
        require_single_turns(driver)
    starts = {turn: turn[0].start(turn[1]) for turn in turns}
    openings = {turn: framing.opening(start.state) for turn, start in starts.items()}
    repeated = [turn for turn in turns for _ in range(group_size)]
    live = dict(enumerate(LiveTurn(framing, starts[turn], openings[turn]) for turn in repeated))
    finished = {}
    while live:
        requests = {row: turn.request for row, turn in live.items() if turn.request}
        written = generator.generate(list(requests.values())) if requests else []
        completions = dict.fromkeys(live, Completion()) | dict(zip(requests, written, strict=True))
        steps = step_distinct(
            [repeated[row][0] for row in live],
            [turn.episode for turn in live.values()],
            [turn.action(completions[row]) for row, turn in live.items()],
        )
        shown: _Shown = {}
        for row, step in zip(list(live), steps, strict=True):
            if rollout := live[row].record(completions[row], step, shown):
                finished[row] = rollout
                del live[row]
    return [finished[row] for row in range(len(repeated))]
