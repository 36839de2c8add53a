"""Random draws that are the same in every process and Python version."""

import random
from collections.abc import Iterable, Sequence


class Dice:
    """Draws from `Random.random` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: int, purpose: str) -> None:
        self._uniform = random.Random(f"{seed} {purpose}").random

    def chance(self, probability: float) -> bool:
        return self._uniform() < probability

    def pick[T](self, options: Sequence[T]) -> T:
        return options[int(self._uniform() * len(options))]

    def pick_other[T](self, options: Sequence[T], taken: T | None) -> T:
        """Any option but `taken`. There must be one."""
        while (option := self.pick(options)) == taken:
            pass
        return option

    def shuffled[T](self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._uniform())
