"""Reads a recipe's hyperparameters from a config file and flags. It needs no torch."""

import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from convsearch_env import OptionError
from convsearch_env.data.files import bad_record, existing_file, open_text
from convsearch_env.errors import not_one_of

_TYPES = {"integer": "a whole number", "number": "a finite number", "boolean": "true or false"}
_BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}


def checked[Config: Struct](
    values: Mapping[str, Any], recipe: type[Config], defaults: Mapping[str, Any] | None = None
) -> Config:
    """The config with these values, which may be text, and defaults for all others."""
    fields, usable = _fields(recipe), dict(defaults or {})
    for name, value in _by_field_name(values).items():
        if name not in fields:
            raise not_one_of("hyperparameter", name, fields)
        try:
            unset = fields[name]["default"] is None and value == "none"
            value = None if unset else os.fspath(value) if isinstance(value, Path) else value
            read = _number(value) if fields[name].get("type") in _TYPES else value
            if fields[name].get("type") == "object":
                read = _parse_json_object(value)
            usable[name] = getattr(msgspec.convert({name: read}, recipe, strict=False), name)
        except ValueError, TypeError, msgspec.MsgspecError:
            raise OptionError(
                f"{name} cannot be {value!r}. Give {_allowed(fields[name])}."
            ) from None
    return recipe(**usable)


def refuse_ignored(config: Struct, only_with: Mapping[str, tuple[str, str]]) -> None:
    """`only_with` gives, for a hyperparameter, another one and the choice that puts it to use."""
    defaults = type(config)()
    for name, (switch, choice) in only_with.items():
        chosen = getattr(config, switch)
        if chosen != choice and getattr(config, name) != getattr(defaults, name):
            raise OptionError(
                f"{name} has no effect on {chosen}. Leave it out, or choose the {switch} {choice}."
            )


def read_config_file(path: object) -> dict[str, Any]:
    file = existing_file(path, "--config")
    with open_text(file) as text:
        try:
            return _by_field_name(tomllib.loads(text.read()))
        except tomllib.TOMLDecodeError as error:
            raise bad_record(str(file), error, "Write it as TOML, such as steps = 200.") from None


def descriptions(recipe: type[Struct], defaults: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each hyperparameter's name, with its meaning and default."""
    for name, field in _fields(recipe).items():
        choices = f"{_allowed(field)}: " if "enum" in field else ""
        default = defaults.get(name, field["default"])
        default = default if isinstance(default, str) else str(default).lower()
        yield name, f"{choices}{field['description']} (default: {default})"


def _fields(recipe: type[Struct]) -> dict[str, dict[str, Any]]:
    (schema,) = msgspec.json.schema(recipe)["$defs"].values()
    # An optional field has its type and bounds in the first of two choices.
    return {name: each | each.get("anyOf", [{}])[0] for name, each in schema["properties"].items()}


def _by_field_name(values: Mapping[str, Any]) -> dict[str, Any]:
    """A key may have a flag's hyphens."""
    named = {}
    for key, value in values.items():
        if (name := key.replace("-", "_")) in named:
            raise OptionError(f"{name} is set twice, in two spellings. Remove one.")
        named[name] = value
    return named


def _number(value: Any) -> Any:
    """Reads text as Python does, since msgspec refuses ".5", and leaves all else as it is."""
    for kind in (int, float):
        with suppress(ValueError):
            value = kind(value) if isinstance(value, str) else value
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(value)
    return value


def _parse_json_object(value: Any) -> Any:
    """A mapping takes a round trip through JSON, so it equals its copy in `run.json`."""
    return msgspec.json.decode(value if isinstance(value, str) else msgspec.json.encode(value))


def _allowed(field: Mapping[str, Any]) -> str:
    if field.get("type") == "object":
        return 'a JSON object, such as {"name": false}'
    if "enum" in field:
        return " or ".join(field["enum"])
    bounds = " and ".join(f"{words} {field[key]}" for key, words in _BOUNDS.items() if key in field)
    return ", ".join(filter(None, [_TYPES.get(field["type"], "text"), bounds]))
