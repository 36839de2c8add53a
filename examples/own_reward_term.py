"""Adds two terms to the paper's reward: a cost per search, and a bonus for a gold passage."""

import gymnasium as gym

from convsearch_env import Action, Reward, Term, Transition


def searched(step: Transition) -> float:
    return step.kind == "search"


def found_gold(step: Transition) -> float:
    hits = step.search.hits if step.search else ()
    return any(hit.id in step.turn.passage_ids for hit in hits)


def main() -> None:
    reward = Reward.preset("convagent").with_terms(
        search_cost=Term(searched, weight=-0.05),
        # A rising term pays only what exceeds the turn's best, so the bonus comes once.
        gold=Term(found_gold, weight=0.25, rising=True, needs="passage_ids"),
    )
    print(f"R = {reward}")
    env = gym.make("ConvSearch-Synthetic-v0", split="dev", episode="turn", reward=reward)
    observation, _ = env.reset(options={"episode_id": "dev-55:1"})
    print(observation)
    search = Action.search("Nevadiad author")
    for action in (search, search, Action.answer("Nelissa Calolum")):
        *_, info = env.step(action)
        print(action, {name: paid for name, paid in info["rewards"].items() if paid})


if __name__ == "__main__":
    main()
