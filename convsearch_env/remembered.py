"""A cache for functions of a word, which keeps no long key."""

from collections.abc import Callable

# A longer word is unlikely to come again, and an agent may send a megabyte in each action.
_LONGEST_REMEMBERED = 200


class Remembered[Word: (bytes, str), Value](dict[Word, Value]):
    """A function's value for each word, computed once. Past `most` words, all are forgotten."""

    def __init__(self, function: Callable[[Word], Value], most: int) -> None:
        self._function: Callable[[Word], Value] = function
        self._most = most

    def __missing__(self, word: Word) -> Value:
        if len(self) >= self._most:
            self.clear()
        value = self._function(word)
        if len(word) <= _LONGEST_REMEMBERED:
            self[word] = value
        return value
