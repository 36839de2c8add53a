"""Stable-Baselines3's models as agents, and a way to load them that runs no code from the file."""

import inspect
import json
import pickle
import zipfile
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from convsearch_agents.classic import DEFAULT_MENU, Menu, MenuAgent
from convsearch_agents.classic.menu import Mask, Observation, require_menu
from convsearch_agents.loading import import_object
from convsearch_env import DataError, OptionError
from convsearch_env.data.files import existing_file
from convsearch_env.extras import needs_extra

with needs_extra("sb3"):
    import torch
    from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy

# Beside each pickle, a saved model describes the object in JSON: a class's module, a dict's items.
_POLICIES = {each.__module__: each for each in (ActorCriticPolicy, MaskableActorCriticPolicy)}
_ACTIVATIONS = {
    str(each): each for each in vars(torch.nn.modules.activation).values() if isinstance(each, type)
}
_NO_EFFECT_ON_CHOICES = {
    ":type:",
    ":serialized:",
    "ortho_init",
    "optimizer_class",
    "optimizer_kwargs",
}


class SB3Agent(MenuAgent):
    """Takes a model's likeliest choice. A model that was trained with masks gets them."""

    def __init__(self, model: BaseAlgorithm | BasePolicy, menu: Menu = DEFAULT_MENU) -> None:
        super().__init__(menu)
        if not isinstance(model, BaseAlgorithm | BasePolicy):
            raise OptionError(f"Expected a model, not {model!r}. For a file, call load_model.")
        spaces = model.observation_space, model.action_space
        if spaces != (menu.observation_space(), menu.action_space()):
            raise OptionError("The model's spaces are not the menu's. Pass its own as menu=.")
        _check_menu(vars(model.action_space), menu)
        self.model = model
        self._takes_masks = "action_masks" in inspect.signature(model.predict).parameters

    def choose(self, observations: Observation, masks: Mask) -> Iterable[Any]:
        options: dict[str, Any] = {"action_masks": masks} if self._takes_masks else {}
        return self.model.predict(observations, deterministic=True, **options)[0]


def load_model(path: str | PathLike[str], menu: Menu | str = DEFAULT_MENU) -> SB3Agent:
    """The `MlpPolicy` that PPO, MaskablePPO or A2C saved. `menu` may be "module:name".

    The library's own `load` unpickles the file. This reads its JSON and its tensors alone.
    """
    menu = require_menu(import_object(menu) if isinstance(menu, str) else menu)
    file = existing_file(path, "path")
    try:
        with zipfile.ZipFile(file) as archive:
            saved = json.loads(archive.read("data"))
            policy, action_space = _untrained_policy(file, saved, menu), dict(saved["action_space"])
            with archive.open("policy.pth") as stored:
                weights = torch.load(stored, map_location="cpu", weights_only=True)
    except DataError:
        raise
    except pickle.UnpicklingError:
        raise DataError(f"The weights in {file} are no plain tensors. Save it again.") from None
    except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read {file} ({error}). Name a file that a model's save() wrote."
        ) from None
    try:
        policy.load_state_dict(weights)
    except RuntimeError:
        raise DataError(
            f"The weights in {file} do not fit a menu of {len(menu.choices)} choices and "
            f"{menu.observation_space().shape[0]} features. Pass the model's own as menu=."
        ) from None
    _check_menu(action_space, menu)
    return SB3Agent(policy, menu)


def _check_menu(action_space: Mapping[str, Any], menu: Menu) -> None:
    """With another menu of the same size, the model's numbers would mean other choices."""
    trained, given = action_space.get("menu", "no menu"), vars(menu.action_space())["menu"]
    if trained != given:
        raise OptionError(
            f"The model was trained on {trained}, and not on {given}. Pass its own as menu=."
        )


def _untrained_policy(file: Path, saved: dict[str, Any], menu: Menu) -> BasePolicy:
    policy_class = _POLICIES.get(saved["policy_class"]["__module__"])
    options = dict(saved["policy_kwargs"])
    layers = options.pop("net_arch", None)
    activation = _ACTIVATIONS.get(options.pop("activation_fn", str(torch.nn.Tanh)))
    if policy_class is None or activation is None or options.keys() - _NO_EFFECT_ON_CHOICES:
        raise DataError(
            f"{file} is no plain MlpPolicy of PPO, MaskablePPO or A2C, so it cannot be read "
            "without unpickling. If you trust it, load it yourself and pass it to SB3Agent."
        )
    spaces = menu.observation_space(), menu.action_space()
    return policy_class(*spaces, lambda _: 0.0, layers, activation, ortho_init=False)
