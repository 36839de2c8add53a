"""Turns the flat lists of utterances that benchmarks record into histories."""

from convsearch_env.data.files import bad_record
from convsearch_env.records import Exchange


class Histories:
    """Each turn repeats all that came before it, so it shares the last turn's exchanges."""

    def __init__(self) -> None:
        self._said: list[str] = []
        self._history: tuple[Exchange, ...] = ()

    def of(self, where: str, utterances: list[str]) -> tuple[Exchange, ...]:
        if len(utterances) % 2:
            raise bad_record(where, "an earlier question has no reply in the history")
        known = len(self._said)
        if utterances[:known] != self._said:
            known, self._history = 0, ()
        self._said = utterances
        self._history += tuple(
            map(Exchange, utterances[known::2], utterances[known + 1 :: 2], strict=True)
        )
        return self._history
