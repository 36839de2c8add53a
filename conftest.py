"""Keeps tests and doctests away from the network, the user's cache and the user's data."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

_DATASETS_CACHE = tempfile.TemporaryDirectory()
# Libraries read these once, at their import. TRL, `datasets` and Ray would report their use.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    RAY_USAGE_STATS_ENABLED="0",
    HF_DATASETS_CACHE=_DATASETS_CACHE.name,
)
_REAL_DATA = os.environ.get("CONVSEARCH_DATA")

# Looking for doctests would import it.
collect_ignore = [] if find_spec("verl") else ["agents/convsearch_agents/adapters/verl.py"]


def pytest_unconfigure():
    _DATASETS_CACHE.cleanup()


@pytest.fixture(autouse=True, scope="session")
def _isolated_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVSEARCH_OFFLINE", "1")
        patch.setenv("CONVSEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CONVSEARCH_DATA", str(tmp_path_factory.mktemp("no-data")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """Gives the folder that $CONVSEARCH_DATA named, or skips unless it holds these files."""

    def folder_with(*files):
        if not _REAL_DATA or not all(Path(_REAL_DATA, file).exists() for file in files):
            pytest.skip(f"needs $CONVSEARCH_DATA with {', '.join(files)}")
        return Path(_REAL_DATA).absolute()

    return folder_with


def _downloaded(model):
    from huggingface_hub import snapshot_download

    return snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real chat model."""
    return _downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def e5():
    """The folder of a real encoder."""
    return _downloaded("intfloat/e5-small-v2")
