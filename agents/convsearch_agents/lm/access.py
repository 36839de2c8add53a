"""An endpoint's address and key: which key may go where, and how it stays out of sight."""

import os
import re
from urllib.parse import unquote, urlsplit

from convsearch_env import OptionError
from convsearch_env.urls import find_secret_segments, redact_urls

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"

_HIDDEN = "[key]"
_WORD = re.compile(r"""[^\s"',]+""")
_TELLING_CHARACTERS = 6
# Shorter ones are placeholders such as "EMPTY" or "anything", which a reply may well use as words.
_SHORTEST_REAL_KEY = 12


class Access:
    """Reads the key from the environment each time, so that no copy or pickle has it.

    Attributes:
        redacted_url: The URL for messages, since a path segment of `url` may be a key too.
        is_default: Whether the address is the one that the `OPENAI_…` variables are meant for.
    """

    def __init__(self, base_url: str | None, key_variable: str | None) -> None:
        default_url = (os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
        self.url = _checked_url(default_url if base_url is None else base_url)
        self.redacted_url = redact_urls(self.url)
        self.is_default = self.url == default_url
        self._named_variable = key_variable
        self.key()

    def key(self) -> str:
        """The key to send, which is empty if there is none for this address."""
        if self._named_variable is not None:
            key = os.environ.get(str(self._named_variable), "").strip()
            if not key:
                # The name is not repeated, since it may be a key that was put in its place.
                raise OptionError(
                    "The environment variable that api_key_variable names is not set. "
                    "Export the key, and give the variable's name, never the key itself."
                )
        else:
            key = os.environ.get(OPENAI_KEY_VARIABLE, "").strip() if self.is_default else ""
            if not key and self.is_default and self.url == OPENAI_URL:
                raise OptionError(
                    f"{self.url} needs a key. Set {OPENAI_KEY_VARIABLE}, "
                    "or give base_url= for another server."
                )
        if not re.fullmatch(r"[!-~]*", key):
            raise OptionError("The key has spaces or characters outside ASCII. Copy it again.")
        return key

    def key_remedy(self) -> str:
        """What to do when the server refuses access."""
        if self.key():
            return f"Check the key in ${self._named_variable or OPENAI_KEY_VARIABLE}."
        return (
            "No key was sent. Put one in an environment variable, and name that with "
            "api_key_variable=."
        )

    def redact_reply(self, text: str) -> str:
        for secret in (self.key(), *self._get_path_secrets()):
            if len(secret) >= _SHORTEST_REAL_KEY:
                text = text.replace(secret, _HIDDEN)
        return text

    def redact_error(self, text: str) -> str:
        """Replace each word that has part of a key, which a server may shorten or escape."""
        parts = [
            secret[start : start + _TELLING_CHARACTERS]
            for secret in filter(None, [self.key(), *self._get_path_secrets()])
            for start in range(max(1, len(secret) - _TELLING_CHARACTERS + 1))
        ]
        return _WORD.sub(
            lambda word: _HIDDEN if any(part in word[0] for part in parts) else word[0],
            self.redact_reply(text),
        )

    def _get_path_secrets(self) -> list[str]:
        segments = find_secret_segments(self.url)
        return [*segments, *map(unquote, segments)]


def _checked_url(url: object) -> str:
    """No message repeats the address, which may hold a secret."""
    if isinstance(url, str) and re.search(r"[@?#]", url):
        raise OptionError(
            "base_url cannot hold a user name, a password or a query. "
            "Put the key in an environment variable, and name that with api_key_variable=."
        )
    if not isinstance(url, str) or not _is_http(url):
        raise OptionError("base_url must be an address such as http://localhost:8000/v1.")
    return url.rstrip("/")


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        well_formed = bool(parts.hostname) and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        return False
    return well_formed and parts.scheme in ("http", "https")
