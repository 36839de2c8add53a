"""Trains Stable-Baselines3's PPO for a few seconds on the synthetic data, and scores it.

Run it with `python examples/train_sb3.py`. It needs the extra `sb3`. A saved model also goes by

    convsearch bench --agent question --agent sb3,path=ppo.zip
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from convsearch_agents.adapters.sb3 import load_model
from convsearch_agents.classic import FixedAgent
from convsearch_env import evaluate

STEPS = 4096


def train() -> PPO:
    envs = make_vec_env(
        "convsearch_agents:ConvSearchMenu-Synthetic-v0",
        n_envs=16,
        seed=0,
        env_kwargs={"split": "train[:100]", "episode": "turn"},
    )
    model = PPO(
        "MlpPolicy", envs, n_steps=16, batch_size=128, learning_rate=2e-3, seed=0, device="cpu"
    )
    return model.learn(STEPS)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        path = Path(folder, "ppo.zip")
        train().save(path)
        agents = {"fixed": FixedAgent("last-exchange+sentence+noanswer"), "PPO": load_model(path)}
    for name, agent in agents.items():
        scores = evaluate(agent, "ConvSearch-Synthetic-v0", split="dev[:50]")
        print(f"{name}: return {scores['return']:.3f}, nDCG@3 {scores['nDCG@3']:.3f}")
    print(*scores.notes, sep="\n")
