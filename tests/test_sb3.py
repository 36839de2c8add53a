"""Stable-Baselines3 and sb3-contrib train on the menu, and their models are scored."""

import base64
import importlib
import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env

from convsearch_agents.adapters.sb3 import SB3Agent, load_model
from convsearch_agents.classic import DEFAULT_MENU, FixedAgent, Menu
from convsearch_agents.loading import source_digest
from convsearch_cli.main import main
from convsearch_env import DataError, MissingDataError, OptionError, evaluate
from convsearch_env.extras import MissingExtraError

MENU_ID, TEXT_ID = "ConvSearchMenu-Synthetic-v0", "ConvSearch-Synthetic-v0"
HELD_OUT = "dev[250:275]"


def model_of(algorithm, menu=DEFAULT_MENU, **options):
    arguments = {"split": "dev[:100]", "episode": "turn", "menu": menu}
    envs = make_vec_env(MENU_ID, 16, env_kwargs=arguments)
    return algorithm("MlpPolicy", envs, seed=0, device="cpu", **options)


def saved(model, folder):
    model.save(folder / "model.zip")
    return folder / "model.zip"


def rewritten(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for each, old in members.items():
            archive.writestr(each, content(old) if each == name else old)
    return path


class Touches:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_sb3_s_checker_passes_without_a_warning():
    check_env(gym.make(MENU_ID, split="dev[:20]"))


def test_ppo_beats_every_fixed_choice_on_held_out_conversations():
    model = model_of(PPO, n_steps=16, batch_size=128, learning_rate=2e-3).learn(4096)
    queries = [each.name for each in DEFAULT_MENU.choices if each.kind == "search"]
    fixed = [
        FixedAgent([query, "question", reply, "sentence", "noanswer"], searches=1)
        for query in queries
        for reply in DEFAULT_MENU.names
        if reply not in queries
    ]
    best = max(evaluate(agent, TEXT_ID, split=HELD_OUT)["return"] for agent in fixed)
    assert evaluate(SB3Agent(model), TEXT_ID, split=HELD_OUT)["return"] > best


def test_maskable_ppo_takes_no_invalid_step_where_ppo_does():
    def invalid_steps(algorithm):
        kinds = []

        def record(local, _):
            kinds.extend(info["action"] for info in local["infos"])
            return True

        model_of(algorithm, n_steps=8, n_epochs=1).learn(128, record)
        return kinds.count("invalid")

    assert invalid_steps(MaskablePPO) == 0 < invalid_steps(PPO)


@pytest.mark.parametrize(
    ("algorithm", "policy"),
    [
        (PPO, {}),
        (PPO, {"net_arch": {"pi": [8], "vf": [4, 4]}, "activation_fn": torch.nn.ReLU}),
        (MaskablePPO, {"net_arch": [16]}),
        (A2C, {}),
    ],
)
def test_a_loaded_model_chooses_as_the_saved_one(algorithm, policy, tmp_path):
    model, draw = model_of(algorithm, policy_kwargs=policy), np.random.default_rng(0)
    observations = draw.normal(size=(200, *model.observation_space.shape)).astype(np.float32)
    masks = draw.random((200, len(DEFAULT_MENU.choices))) < 0.7
    chosen = load_model(saved(model, tmp_path)).choose(observations, masks)
    assert np.array_equal(chosen, SB3Agent(model).choose(observations, masks))
    assert masks[range(200), chosen].all() == (algorithm is MaskablePPO)


def test_loading_runs_no_code_from_the_file_where_sb3_s_own_does(tmp_path):
    mark = tmp_path / "ran"
    payload = {":serialized:": base64.b64encode(pickle.dumps(Touches(mark))).decode()}
    path = rewritten(
        saved(model_of(PPO), tmp_path),
        "data",
        lambda old: json.dumps(json.loads(old) | {"note": payload}),
    )
    load_model(path)
    assert not mark.exists()
    PPO.load(path, device="cpu")
    assert mark.exists()


def test_weights_that_hold_code_are_refused(tmp_path):
    torch.save(Touches(tmp_path / "ran"), stored := io.BytesIO())
    path = rewritten(saved(model_of(PPO), tmp_path), "policy.pth", lambda _: stored.getvalue())
    with pytest.raises(DataError, match="no plain tensors"):
        load_model(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (DQN, {"buffer_size": 16}),
        (PPO, {"policy_kwargs": {"activation_fn": lambda: torch.nn.LeakyReLU(0.5)}}),
        (PPO, {"policy_kwargs": {"share_features_extractor": False}}),
    ],
)
def test_other_policies_are_scored_but_not_read_from_a_file(algorithm, options, tmp_path):
    model = model_of(algorithm, **options)
    assert evaluate(SB3Agent(model), TEXT_ID, split="dev[:1]").turns
    with pytest.raises(DataError, match="load it yourself"):
        load_model(saved(model, tmp_path))


@pytest.mark.parametrize(
    ("name", "content"), [("data", b"{"), ("data", b"[]"), ("data", b"{}"), ("policy.pth", b"")]
)
def test_a_damaged_file_is_named(name, content, tmp_path):
    with pytest.raises(DataError, match=r"model\.zip"):
        load_model(rewritten(saved(model_of(PPO), tmp_path), name, lambda _: content))


def test_other_mistakes_are_explained(tmp_path):
    model = model_of(PPO, Menu(DEFAULT_MENU.choices[:3]))
    with pytest.raises(OptionError, match="menu="):
        SB3Agent(model)
    with pytest.raises(DataError, match="menu of 13 choices"):
        load_model(saved(model, tmp_path))
    with pytest.raises(OptionError, match="call load_model"):
        SB3Agent("model.zip")
    with pytest.raises(MissingDataError):
        load_model(tmp_path / "absent.zip")
    with pytest.raises(DataError, match="Cannot read"):
        load_model(__file__)


@pytest.mark.parametrize(
    "menu",
    [
        Menu(DEFAULT_MENU.choices[::-1]),
        Menu(DEFAULT_MENU.choices, lambda state: -DEFAULT_MENU.features(state)),
    ],
    ids=["choices", "features"],
)
def test_a_model_is_not_scored_with_another_menu_of_the_same_size(menu, tmp_path):
    model = model_of(PPO, menu)
    path = saved(model, tmp_path)
    for agent_of, source in ((SB3Agent, model), (load_model, path), (SB3Agent, PPO.load(path))):
        assert agent_of(source, menu).menu is menu
        with pytest.raises(OptionError, match="was trained on"):
            agent_of(source)


def test_bench_scores_a_saved_model_and_notices_another_in_its_place(tmp_path):
    model = model_of(MaskablePPO)
    agent = f"sb3,path={saved(model, tmp_path)},menu=convsearch_agents.classic:DEFAULT_MENU"
    main(["bench", "--split", "dev[:5]", "--agent", agent, "--out", str(tmp_path / "out")])
    [row] = json.loads((tmp_path / "out" / "results.json").read_text())["agents"]
    assert row["metrics"] == evaluate(SB3Agent(model), TEXT_ID, split="dev[:5]").metrics
    assert row["source"] == source_digest(agent)
    saved(model_of(PPO), tmp_path)
    assert row["source"] != source_digest(agent)


def test_a_missing_library_gives_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, SB3Agent.__module__)
    monkeypatch.setitem(sys.modules, "stable_baselines3.common.base_class", None)
    with pytest.raises(MissingExtraError, match=r"\.\[sb3\]"):
        importlib.import_module(SB3Agent.__module__)
