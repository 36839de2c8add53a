"""Offers a fifth kind of action: a tool that picks sentences from the passages found so far."""

import gymnasium as gym

from convsearch_env import ActionKind, State


def find(word: str, state: State) -> str:
    passages = (hit.text for search in state.searches for hit in search.hits)
    sentences = (sentence for passage in passages for sentence in passage.split(". "))
    found = [sentence for sentence in sentences if word.lower() in sentence.lower()]
    return "\n".join(found) or "No sentence has that word."


FIND = ActionKind(
    "find", "shows the retrieved sentences that hold a word.", run=find, argument="word"
)


def main() -> None:
    env = gym.make(
        "ConvSearch-Synthetic-v0",
        split="dev",
        episode="turn",
        actions=["search", FIND, "answer", "clarify", "noanswer"],
        render_mode="ansi",
    )
    _, info = env.reset(options={"episode_id": "dev-55:2"})
    print(info["state"].instructions, end="\n\n")
    env.step("<search>Nevadiad copies sold</search>")
    env.step("<find>copies</find>")
    env.step("<answer>65500 copies</answer>")
    print(env.render())


if __name__ == "__main__":
    main()
