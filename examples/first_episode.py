"""Plays one conversation: searches with each question, then answers with the best passage."""

import gymnasium as gym

from convsearch_env import Action, State


def act(state: State) -> Action:
    if not state.searches:
        return Action.search(state.question)
    hits = state.searches[-1].hits
    return Action.answer(hits[0].text) if hits else Action.noanswer()


def main() -> None:
    env = gym.make("ConvSearch-Synthetic-v0", split="dev", top_k=1, render_mode="human")
    _, info = env.reset(seed=0)
    total, terminated = 0.0, False
    while not terminated:
        _, reward, terminated, _, info = env.step(act(info["state"]))
        total += float(reward)
    print(f"Return of the episode: {total:.3f}")


if __name__ == "__main__":
    main()
