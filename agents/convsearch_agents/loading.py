"""Makes agents and other objects from the names that the command line gives."""

import hashlib
import importlib
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from convsearch_agents import baselines, gold
from convsearch_agents.model_digests import compute_model_digests
from convsearch_env import Agent, DataError, Driver, OptionError
from convsearch_env.data.files import content_digest, existing_file, read_json
from convsearch_env.errors import not_one_of
from convsearch_env.evaluation.results import Curves
from convsearch_env.extras import needs_extra
from convsearch_env.urls import redact_urls

if TYPE_CHECKING:
    from convsearch_agents.training.runs import RunFolder

BASELINES: dict[str, Callable[..., Agent]] = {
    "random": baselines.RandomAgent,
    "stopwords": baselines.StopwordsAgent,
    "question": baselines.QuestionAgent,
    "last-exchange": baselines.LastExchangeAgent,
    "history": baselines.HistoryAgent,
    "word-salad": baselines.WordSaladAgent,
}
GOLD_BASELINES: dict[str, Callable[..., Agent]] = {
    "gold-rewrite": gold.GoldRewriteAgent,
    "oracle": gold.OracleAgent,
}
# By name, since importing them is slow.
_MODEL_AGENTS = {
    "model": "convsearch_agents.lm.local:LocalAgent",
    "endpoint": "convsearch_agents.lm.endpoint:EndpointAgent",
    "pipeline": "convsearch_agents.lm.pipeline:PipelineAgent",
    "sb3": "convsearch_agents.adapters.sb3:load_model",
}
_NAMED = (*BASELINES, *GOLD_BASELINES, *_MODEL_AGENTS)


def default_agents(driver: Driver) -> list[str]:
    """Every baseline that the data allows."""
    rewrite = ["gold-rewrite"] if gold.has_rewrites(driver.data.turns) else []
    return [*BASELINES, *rewrite, "oracle"]


def load_agent(description: str, driver: Driver, seed: int) -> Agent:
    """The agent for "NAME", "RUN_DIR" or "module:Class", with options after it: "random,seed=3".

    An agent that takes a `seed` gets this one, unless its options give another.
    """
    name, options = name_and_options(description)
    options.pop("label", None)
    if name in GOLD_BASELINES:
        factory, options["turns"] = GOLD_BASELINES[name], driver.data.turns
    elif name in BASELINES:
        factory = BASELINES[name]
    elif name in _MODEL_AGENTS:
        with needs_extra("agents"):
            factory = resolve_name(_MODEL_AGENTS[name])
    elif run := _run_of(description):
        compact = "convsearch_agents.compact.checkpoints:load_run"
        loader = compact if run.settings().recipe == "compact" else _MODEL_AGENTS["model"]
        with needs_extra("agents"):
            factory = partial(resolve_name(loader), run.path)
    elif ":" in name:
        factory = import_object(name)
    else:
        raise not_one_of("agent", name, [*_NAMED, "a run's folder", "module:Class"])
    is_rewriter = inspect.isfunction(factory) and "state" in inspect.signature(factory).parameters
    agent = make(name, factory, options, seed) if callable(factory) and not is_rewriter else factory
    if not isinstance(agent, Agent):
        raise OptionError(
            f"{name} is no agent. Give it a method act(states), "
            f"or if it rewrites questions, write pipeline,rewriter={name}."
        )
    return agent


def label_in(description: str) -> str:
    """The agent's name in results: its option `label`, or else `description` without secrets."""
    redacted = redact_urls(description)
    label: str = name_and_options(description)[1].get("label", redacted)
    if not label.strip():
        raise OptionError(f"The label of {redacted} is empty. Write label=NAME.")
    return label


def _run_of(description: str) -> RunFolder | None:
    name, _ = name_and_options(description)
    if name in _NAMED or not (directory := Path(name).expanduser()).is_dir():
        return None
    return _open_run(directory)


def _open_run(directory: Path) -> RunFolder:
    with needs_extra("agents"):
        from convsearch_agents.training.runs import RunFolder
    return RunFolder(directory)


def _is_run_directory(directory: Path) -> bool:
    """Other trainers write a run.json too."""
    path = directory / "run.json"
    try:
        return path.is_file() and {"format_version", "recipe"} <= read_json(path, dict).keys()
    except DataError:
        return False


def find_source_runs(description: str) -> list[RunFolder]:
    """The training runs that an agent's name or options name, and those that they started from."""
    name, options = name_and_options(description)
    options.pop("label", None)
    candidates = [*options.values(), *([] if name in _NAMED else [name])]
    runs: dict[Path, RunFolder] = {}
    while candidates:
        candidate = candidates.pop()
        try:
            directory = Path(candidate).expanduser().resolve()
        except OSError, RuntimeError, TypeError, ValueError:  # most values are no paths
            continue
        if directory not in runs and _is_run_directory(directory):
            run = runs[directory] = _open_run(directory)
            candidates.append(run.settings().config.get("model"))
    return list(runs.values())


def learning_curves(description: str) -> Curves:
    """From the log of the run that this agent comes from, if it does."""
    if not (run := _run_of(description)):
        return {}
    from convsearch_agents.training.plots import curves_of

    return curves_of(run.rows())


def source_digest(description: str) -> str:
    """Changes with the description, and with any file or run's log that it names."""
    name, options = name_and_options(description)
    digest = hashlib.sha256(ascii(description).encode())
    for value in (name, *options.values()):
        # Most values are no paths.
        with suppress(OSError, RuntimeError, ValueError):
            path = Path(str(value)).expanduser()
            digest.update(
                content_digest(path if path.is_file() else path / "metrics.jsonl").encode()
            )
    return digest.hexdigest()[:16]


def compute_agent_digests(description: str) -> dict[str, str]:
    """The digests of the models that an agent's name and options refer to, by option name."""
    name, options = name_and_options(description)
    options.pop("label", None)
    return compute_model_digests(options if name in _NAMED else {**options, "run": name})


def load_user(description: str) -> Any:
    """The simulated user for "model,KEY=VALUE…" or "module:name"."""
    name, options = name_and_options(description)
    if name != "model":
        return import_object(description) if ":" in description else description
    user = make(name, resolve_name("convsearch_agents.lm.user:ModelUser"), options, seed=0)
    user.identity = source_digest(description)
    user.model_digests = compute_agent_digests(description)
    return user


def name_and_options(description: str) -> tuple[str, dict[str, Any]]:
    name, *pairs = _parts(description)
    texts = map(key_and_value, pairs)
    return name, {key: text if key == "label" else _value(text) for key, text in texts}


def _parts(description: str) -> Iterator[str]:
    """Cuts at each comma that is outside a JSON value and an existing path like "runs/a=1,b=2"."""
    pieces = description.split(",")
    while pieces:
        longest_first = (",".join(pieces[:end]) for end in range(len(pieces), 1, -1))
        yield (part := next(filter(_is_single_part, longest_first), pieces[0]))
        del pieces[: part.count(",") + 1]


def _is_single_part(part: str) -> bool:
    key, _, value = part.partition("=")
    return ("," not in key and isinstance(_value(value), dict | list)) or _names_path(part)


def _names_path(part: str) -> bool:
    """As PATH, KEY=PATH or either with ":name" after it."""
    text = re.sub(r":\w+$", "", part)
    with suppress(RuntimeError):  # "~" before no user's name
        paths = filter(None, [text, text.partition("=")[2]])
        return any("," in path and Path(path).expanduser().exists() for path in paths)
    return False


def make(name: str, factory: Callable[..., Any], options: dict[str, Any], seed: int | None) -> Any:
    """Calls `factory` with the options, and with `seed` if it takes one."""
    if inspect.isabstract(factory):
        raise OptionError(f"{name} is abstract. Name a subclass that fills in its methods.")
    try:
        signature = inspect.signature(factory)
        if "seed" in signature.parameters:
            options = {"seed": seed, **options}
        signature.bind(**options)
    except (TypeError, ValueError) as error:
        remedy = "Write its options after it, each as ,KEY=VALUE."
        raise OptionError(f"Cannot make {name}: {error}. {remedy}") from None
    return factory(**options)


def key_and_value(pair: str) -> tuple[str, str]:
    key, equals, value = pair.partition("=")
    if not equals or not key.strip():
        raise OptionError(f"Cannot read the option {redact_urls(pair)!r}. Write KEY=VALUE.")
    return key.strip().replace("-", "_"), value


def _value(text: str) -> Any:
    """A number, true, false or null as in JSON, and anything else as text."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def import_object(description: str) -> Any:
    """What "module:name" or "file.py:name" names. A module may be in the current folder."""
    if "://" in description:
        raise OptionError(
            f"{redact_urls(description)} is a URL. Write endpoint,model=NAME,base_url=URL for a "
            "served model, or module:name for an object."
        )
    module_name, _, attribute = description.rpartition(":")
    folder = Path.cwd()
    if module_name.endswith(".py"):
        file = existing_file(module_name, description)
        folder, module_name = file.parent, file.stem
    if not module_name or module_name.startswith(".") or not attribute.isidentifier():
        raise OptionError(
            f"Cannot read {description!r}. Write module:name, such as my_agent:Agent."
        )
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise OptionError(
            f"Cannot import {description}: {error}. Install it, or run from the folder it is in."
        ) from None
    if not hasattr(module, attribute):
        public = [name for name in vars(module) if not name.startswith("_")]
        raise not_one_of(f"name in {module_name}", attribute, public)
    return getattr(module, attribute)
