"""The examples run, the imports point one way, and the package lists all its parts."""

import ast
import configparser
import re
import runpy
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path
from unittest.mock import patch

import pytest

from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.lm.config import RLConfig, SFTConfig

ROOT = Path(__file__).parent.parent
PACKAGES = {
    "convsearch_env": ROOT / "convsearch_env",
    "convsearch_agents": ROOT / "agents" / "convsearch_agents",
    "convsearch_cli": ROOT / "convsearch_cli",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_runs_and_prints(example, capsys):
    if example.name.startswith("verl"):
        pytest.importorskip("verl", reason="needs verl: run `make test-verl`")
    # An example may set variables for the libraries that it imports.
    with patch.dict("os.environ"):
        runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.strip()


def test_the_readme_s_first_program_runs(capsys):
    code = re.search(r"```python\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)[1]
    exec(code, {})
    assert "<information>" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("config", "page"),
    [
        (CompactConfig(), "training.md"),
        (RLConfig(), "language-models.md"),
        (SFTConfig(), "language-models.md"),
    ],
)
def test_every_hyperparameter_is_documented(config, page):
    text = (ROOT / "docs" / page).read_text("utf-8").lower()
    for name in config.__struct_fields__:
        assert f"| `{name}` | {str(getattr(config, name)).lower()} |" in text


def imported_names(path):
    """Those within functions too. `from a import b` gives both "a" and "a.b"."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_packages(folder):
    names = (name for path in folder.rglob("*.py") for name in imported_names(path))
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("convsearch_env", {"convsearch_agents", "convsearch_cli", "torch"}),
        ("convsearch_agents", {"convsearch_cli"}),
    ],
)
def test_imports_point_one_way(package, forbidden):
    assert not forbidden & imported_packages(PACKAGES[package])


def test_no_modules_import_each_other_in_a_circle():
    graph = {
        ".".join(path.relative_to(folder.parent).with_suffix("").parts): set(imported_names(path))
        for folder in PACKAGES.values()
        for path in folder.rglob("*.py")
    }
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("convsearch_env.rules") < order.index("convsearch_env.driver")


def test_the_environment_and_baselines_import_nothing_heavy():
    heavy = {"torch", "numba", "datasets", "faiss", "transformers"}
    code = f"import sys, convsearch_agents; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_core_commands_need_no_extra(tmp_path):
    code = """if True:
        import sys
        extras = "torch transformers safetensors matplotlib faiss fastapi openai"
        sys.modules.update(dict.fromkeys(extras.split()))
        from convsearch_cli.main import main
        assert main(["bench", "--split", "test[:2]", "--out", "run"]) == 0
        assert main(["report", "run"]) == 0
        assert main(["export", "--split", "test[:2]", "--out", "turns.parquet"]) == 0
        assert main(["train", "compact", "--out", "trained"]) == 2
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_help_imports_neither_torch_nor_numba():
    command = [sys.executable, "-X", "importtime", "-m", "convsearch_cli", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"\| +(torch|numba|numpy)$", imports, re.MULTILINE)) == {"numpy"}


def test_a_wheel_would_hold_every_package():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    found = {
        ".".join(path.parent.relative_to(folder.parent).parts)
        for folder in PACKAGES.values()
        for path in folder.rglob("__init__.py")
    }
    assert set(settings["options"]["packages"].split()) == found
