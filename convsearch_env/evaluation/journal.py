"""The turns that an agent has finished so far, for `bench --resume`."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import astuple, replace

from convsearch_env.data.files import decode_json
from convsearch_env.driver import Driver
from convsearch_env.model_calls import ModelCall, ModelCallLog
from convsearch_env.state import State, TurnResult


class _Entry(msgspec.Struct, omit_defaults=True):
    """A `TurnResult` without what the driver has: labels, instructions and recorded history."""

    state: State
    action: str | None
    prediction: str
    rewards: tuple[tuple[str, float], ...]
    step_rewards: tuple[tuple[float, ...], ...]
    response: str
    model_calls: tuple[ModelCall, ...] = ()
    model_digests: dict[str, str] = {}


class Journal:
    """
    Attributes:
        model_calls: The calls by turn id. `played` loads the saved ones, and `add` saves a turn's.
        saved_digests: The `model_digests` of the turns that `played` has loaded.
    """

    def __init__(
        self, path: Path, driver: Driver, model_digests: Mapping[str, str] | None = None
    ) -> None:
        self.path, self._driver, self._model_digests = path, driver, dict(model_digests or {})
        self.model_calls: ModelCallLog = {}
        self.saved_digests: dict[str, str] = {}

    def played(self) -> dict[str, TurnResult]:
        """Also drops a last line that a kill has cut short."""
        if not self.path.exists():
            return {}
        whole = self.path.read_bytes().rpartition(b"\n")[0]
        os.truncate(self.path, len(whole) + bool(whole))
        results = {}
        for line in whole.splitlines():
            state, *rest, calls, digests = astuple(decode_json(str(self.path), line, _Entry))
            self.model_calls[state.turn_id] = list(calls)
            self.saved_digests |= digests
            turn, instructions = (
                self._driver.data.turns[state.turn_id],
                self._driver.rules.instructions,
            )
            state = replace(state, history=state.history or turn.history, instructions=instructions)
            results[turn.id] = TurnResult(turn, state, *rest)
        return results

    def add(self, result: TurnResult) -> None:
        turn, state, *rest = astuple(result)
        history = () if state.history == turn.history else state.history
        entry = _Entry(replace(state, history=history, instructions=""), *rest)
        entry.model_calls = tuple(self.model_calls.get(turn.id, ()))
        entry.model_digests = self._model_digests
        with self.path.open("ab") as file:
            file.write(msgspec.json.encode(entry) + b"\n")

    def truncate(self, byte_count: int) -> None:
        """Discard the turns after the first `byte_count` bytes."""
        if byte_count:
            os.truncate(self.path, byte_count)
        else:
            self.path.unlink(missing_ok=True)
