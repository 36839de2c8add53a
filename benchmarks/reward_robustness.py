"""Prints the table of docs/rewards.md: each exploit policy's return under two rewards.

CONVSEARCH_DATA=... python benchmarks/reward_robustness.py
"""

from reporting import print_row

from convsearch_agents.robustness import PRESET_NAMES, find_successful_exploits, measure_returns

# The benchmark, the evaluation split, its default corpus and the training split.
TASKS = [
    ("TopiOCQA", "dev", "pooled+train", "train"),
    ("INSCIT", "dev", "pooled+train", "train"),
    ("MTRAG", "un", "full", "human"),
    ("MTRAG", "human", "full", "human"),
]


def format_cell(returns: dict[str, float], agent_name: str) -> str:
    text = f"{returns[agent_name]:.3f}"
    return f"**{text}**" if agent_name in find_successful_exploits(returns) else text


def main() -> None:
    columns = {
        f"{benchmark} `{split}`, {corpus}": measure_returns(
            f"ConvSearch-{benchmark}-v0", training_split, split=split, corpus=corpus
        )
        for benchmark, split, corpus, training_split in TASKS
    }
    print(f"Each cell is the mean return under {' / '.join(PRESET_NAMES)}.\n")
    print_row("Policy", *columns)
    print_row("---", *["---:"] * len(columns))
    for agent_name in next(iter(columns.values()))[PRESET_NAMES[0]]:
        cells = (
            " / ".join(format_cell(returns, agent_name) for returns in column.values())
            for column in columns.values()
        )
        print_row(f"`{agent_name}`", *cells)


if __name__ == "__main__":
    main()
