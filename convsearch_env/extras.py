"""Turns a missing optional package into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from convsearch_env.errors import ConvSearchError


class MissingExtraError(ConvSearchError, ImportError):
    """A feature needs packages that are not installed."""


@contextmanager
def needs_extra(extra: str, feature: str = "This", alternative: str = "") -> Iterator[None]:
    """Goes around the imports of a feature that belongs to `extra`.

    `alternative` is a sentence that says how to proceed without installing it.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        cause = f"{feature} needs the extra {extra!r} ({error}). {alternative}".rstrip()
        raise MissingExtraError(
            f'{cause} In the checkout of convsearch-env, run: pip install ".[{extra}]"'
        ) from error
