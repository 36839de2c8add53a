"""Unpacks the files that release 0.1.0 stored, and computes outputs from them.

`fixtures/release_0_1_0/generate.py` calls the same functions with the release's code to record the
expected outputs, so they use only interfaces that the release documented.
"""

import csv
import io
import json
import tarfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from convsearch_agents import QuestionAgent
from convsearch_cli.main import main
from convsearch_env import evaluate
from convsearch_env.report import Comparison

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "release_0_1_0"
# Replaces the generator's working directory in stored JSON files. No digest covers these paths.
ROOT_PLACEHOLDER = "<fixture-root>"
_REPORT_COLUMNS = (
    *("mean", "low", "high"),
    *("difference", "difference_low", "difference_high", "p", "p_holm"),
)
_TRAINING_LOG_KEYS = (
    *("return", "searches", "kl", "entropy", "value_loss", "gradient_norm"),
    *("validation/return", "validation/nDCG@3"),
)


def unpack_fixture(name, root):
    """Extracts the archive `name` into `root`, and returns the outputs that 0.1.0 recorded."""
    escaped_root = json.dumps(root.as_posix())[1:-1]
    with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(root, filter="data")
        json_paths = [root / member for member in archive.getnames() if member.endswith(".json")]
    for path in json_paths:
        content = path.read_bytes()
        path.write_bytes(content.replace(ROOT_PLACEHOLDER.encode(), escaped_root.encode()))
    expected_path = FIXTURE_DIRECTORY / f"{name}.json"
    return json.loads(expected_path.read_bytes()) if expected_path.exists() else None


def enter_fixture_root(root, monkeypatch):
    """Unpacks the input data, and makes the recorded commands' relative paths resolve in `root`."""
    unpack_fixture("inputs", root)
    monkeypatch.chdir(root)
    monkeypatch.setenv("CONVSEARCH_DATA", str(root / "data"))


def run_command(*arguments):
    """Returns the standard output of a `convsearch` command that must succeed."""
    with redirect_stdout(io.StringIO()) as output:
        exit_status = main(list(arguments))
    assert exit_status == 0, f"convsearch {' '.join(arguments)} exited with status {exit_status}"
    return output.getvalue()


def compute_rankings(index, queries):
    """Maps each query to the scores of its top 3 hits, keyed by passage id in rank order."""
    return {
        query: {hit.id: hit.score for hit in hits}
        for query, hits in zip(queries, index.search(list(queries), k=3), strict=True)
    }


def compute_report_values(results_directory):
    """The numbers in the CSV report against `question`, keyed by "agent metric column"."""
    output = run_command("report", results_directory, "--baseline", "question", "--format", "csv")
    return {
        f"{row['agent']} {row['metric']} {column}": float(row[column])
        for row in csv.DictReader(io.StringIO(output))
        for column in _REPORT_COLUMNS
        if row[column]
    }


def compute_metric_means(*results_directories):
    """Every metric of these `bench` runs, keyed by "agent metric"."""
    return {
        f"{agent} {metric}": estimate.mean
        for agent, estimates in Comparison.of(results_directories).estimates.items()
        for metric, estimate in estimates.items()
    }


def resume_bench(command):
    """Runs `command` with --resume, and returns the turn ids that `question` acted on."""
    with patch.object(QuestionAgent, "act", autospec=True, side_effect=QuestionAgent.act) as act:
        run_command(*command, "--resume")
    return sorted(
        {
            state.turn_id
            for (agent, states), _ in act.call_args_list
            if type(agent) is QuestionAgent
            for state in states
        }
    )


def compute_actions(agent, env_id, **env_arguments):
    """Maps each turn id to the agent's actions, as "kind: text"."""
    return {
        turn.result.state.turn_id: [f"{step.kind}: {step.text}" for step in turn.result.state.steps]
        for turn in evaluate(agent, env_id, **env_arguments).turns
    }


def compute_logits(run_directory, text):
    """The first 32 logits after `text`, from the model that `transformers` loads from a run."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(run_directory)(text, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(run_directory)
    return model(inputs["input_ids"]).logits[0, -1, :32].tolist()


def read_training_log(run_directory):
    """The logged values that do not depend on timing, keyed by "step key"."""
    lines = Path(run_directory, "metrics.jsonl").read_text("utf-8").splitlines()
    return {
        f"{row['step']} {key}": row[key]
        for row in map(json.loads, lines)
        for key in _TRAINING_LOG_KEYS
        if key in row
    }


def replay_export(path):
    """Searches and answers on each exported turn, through SkyRL's environment."""
    import pyarrow.parquet as pq
    import skyrl_gym

    from convsearch_agents.adapters.skyrl import register

    register(tokenizer=None)
    turns = {}
    for row in pq.read_table(path).to_pylist():
        prompt, env_class = row.pop("prompt"), row.pop("env_class")
        question = prompt[-1]["content"].rpartition("Question: ")[2]
        with skyrl_gym.make(env_class, env_config={}, extras=row | {"max_turns": 6}) as env:
            env.init(prompt)
            search_step = env.step(f"<search>{question}</search>")
            observation = search_step["observations"][0]["content"]
            answer_step = env.step(f"<answer>{observation.splitlines()[1]}</answer>")
        turns[row["extra_info"]["episode_id"]] = {
            "observation": observation,
            "rewards": [search_step["reward"], answer_step["reward"]],
        }
    return turns
