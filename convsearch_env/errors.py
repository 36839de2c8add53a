"""The errors that a user can cause. Each message names the cause and the remedy."""

import difflib
from collections.abc import Collection

from convsearch_env.control_characters import escape_control_characters


class ConvSearchError(Exception):
    """Base class. The command line prints these without a traceback."""

    def __str__(self) -> str:
        # Messages quote ids and file names from the user's data.
        return escape_control_characters(super().__str__())


class OptionError(ConvSearchError, ValueError):
    """An argument is unknown or has a value that cannot be used."""


class DataError(ConvSearchError, ValueError):
    """A file, record or index cannot be read."""


class MissingDataError(ConvSearchError, FileNotFoundError):
    """A file that is needed is not there."""


class RetrieverError(ConvSearchError, RuntimeError):
    """The retriever failed. The step did not happen, and can be sent again."""


def not_one_of(what: str, value: object, choices: Collection[str]) -> OptionError:
    """The error for a name that is not among `choices`, with the closest one as a hint."""
    closest = difflib.get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    return OptionError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def require_integer(name: str, value: object, lowest: int, highest: int | None = None) -> int:
    """`value` as an int, if it is a whole number within the bounds."""
    if not isinstance(value, bool) and hasattr(value, "__index__"):
        number = int(value.__index__())
        if number >= lowest and (highest is None or number <= highest):
            return number
    bounds = f"of at least {lowest}" if highest is None else f"from {lowest} to {highest}"
    raise OptionError(f"{name} must be a whole number {bounds}, not {value!r}.")
