"""Training the compact policy: that it learns, from what, and what a run leaves behind."""

import json
import math

import pytest
import torch
from filelock import FileLock

from convsearch_agents import algorithms
from convsearch_agents.compact import train as train_module
from convsearch_agents.compact.checkpoints import load_policy
from convsearch_agents.training.runs import RunFolder
from convsearch_agents.training.tasks import Tasks
from convsearch_env import DataError, MissingDataError, OptionError
from env_support import write_lines
from training_support import (
    SYNTHETIC,
    contents,
    conversations,
    own_environment,
    passages,
    short_run,
)

# Writing the one query and picking the answer, which a few steps are enough to improve.
QUICK_TASK = {
    "split": "dev[:120]",
    "max_searches": 1,
    "actions": ["search", "answer"],
    "reward": "convagent-no-mia",
}
QUICK_LEARNING = {
    "steps": 30,
    "validate_every": 30,
    "validation_share": 0.25,
    "turns_per_step": 16,
    "group_size": 6,
    "hidden": 16,
    "learning_rate": 0.02,
    "pair_learning_rate": 0.05,
    "probes": 0,
}
# Other seeds give rises of 0.12 to 0.19.
CLEAR_RISE = 0.05


def held_out_rise(folder, algorithm):
    rows = short_run((SYNTHETIC, QUICK_TASK), folder, algorithm=algorithm, **QUICK_LEARNING).rows()
    return rows[-1]["validation/return"] - rows[0]["validation/return"]


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_the_held_out_return_rises(tmp_path, algorithm):
    assert held_out_rise(tmp_path, algorithm) > CLEAR_RISE


def test_it_does_not_rise_when_the_advantages_sign_is_flipped(tmp_path, monkeypatch):
    right = algorithms.group_advantages
    monkeypatch.setattr(
        algorithms, "group_advantages", lambda rewards, **options: -right(rewards, **options)
    )
    assert held_out_rise(tmp_path, "grpo") < CLEAR_RISE


@pytest.fixture
def own(tmp_path):
    return own_environment(tmp_path)


@pytest.fixture
def run(own, tmp_path):
    return short_run(own, tmp_path / "run")


def last_checkpoint(run):
    return (run.path / "last.safetensors").read_bytes()


def test_the_weights_depend_on_the_seed_but_not_on_rewrites_or_passage_ids(tmp_path):
    def weights(name, dataset, seed):
        environment = own_environment(tmp_path / name, dataset)
        return last_checkpoint(short_run(environment, tmp_path / name / "run", seed=seed))

    labelled = weights("labelled", conversations(), 0)
    assert weights("bare", conversations(labels=()), 0) == labelled
    assert weights("reseeded", conversations(), 1) != labelled


def test_the_log_shows_the_signs_of_a_collapse(run):
    first, *rows = run.rows()
    assert [row["step"] for row in rows] == [1, 2, 3]
    assert [row["step"] for row in (first, *rows) if "validation/return" in row] == [0, 2, 3]
    assert rows[0]["kl"] == pytest.approx(0, abs=1e-6)
    assert rows[-1]["kl"] > 0
    assert all(row["entropy"] > 0 and row["invalid_rate"] == 0 for row in rows)
    assert (run.path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_loaded_policy_scores_what_its_validation_did(own, tmp_path):
    run = short_run(own, tmp_path / "run", validation_share=0.25)
    scores = Tasks([own], 0.25).validate(load_policy(run.path, "last"))
    assert scores["return"] == run.rows()[-1]["validation/return"]


class StopError(Exception):
    pass


def script_validation(monkeypatch, *returns):
    """Gives the word pairs' weights at each validation. None stops the run."""
    remaining, weights = iter(returns), []

    def validate(tasks, policy):
        if (value := next(remaining)) is None:
            raise StopError
        weights.append(policy.network.pairs.detach().clone())
        return {"return": value, "F1": value}

    monkeypatch.setattr(Tasks, "validate", validate)
    return weights


def test_the_best_checkpoint_survives_a_collapse_and_a_resume(own, tmp_path, monkeypatch):
    weights = script_validation(monkeypatch, 0.2, 0.6, None, 0.0)
    with pytest.raises(StopError):
        short_run(own, tmp_path / "run")
    monkeypatch.setattr(train_module.Lexicon, "count", lambda _: pytest.fail("Counted again."))
    run = short_run(own, tmp_path / "run", resume=True)
    assert (run.load("best").step, run.load("best").best_return) == (2, 0.6)
    assert torch.equal(load_policy(run.path).network.pairs, weights[1])
    assert torch.equal(load_policy(run.path, "last").network.pairs, weights[2])
    assert not torch.equal(weights[1], weights[2])


@pytest.mark.parametrize("validations", [0, 2], ids=["before any checkpoint", "after one"])
def test_ppo_resumes_exactly(own, tmp_path, monkeypatch, validations):
    settings = {"algorithm": "ppo", "epochs": 2, "steps": 4}
    script_validation(monkeypatch, *[0.0] * (3 + validations), None, 0.0, 0.0, 0.0)
    straight = short_run(own, tmp_path / "straight", **settings)
    with pytest.raises(StopError):
        short_run(own, tmp_path / "run", **settings)
    resumed = short_run(own, tmp_path / "run", resume=True, **settings)
    assert last_checkpoint(resumed) == last_checkpoint(straight)


def test_a_gradient_that_is_not_finite_is_skipped_and_counted(own, tmp_path, monkeypatch):
    weights, right = script_validation(monkeypatch, 0, 0, 0, 0), algorithms.kl_estimate

    def spoilt_in_step_2(*log_probs):
        return right(*log_probs) * (math.inf if len(weights) == 2 else 1)

    monkeypatch.setattr(algorithms, "kl_estimate", spoilt_in_step_2)
    run = short_run(own, tmp_path / "run", validate_every=1)
    assert [row["skipped_updates"] for row in run.rows()[1:]] == [0, 1, 0]
    assert torch.equal(weights[1], weights[2])
    assert not torch.equal(weights[2], weights[3])
    assert all(tensor.isfinite().all() for tensor in run.load("last").tensors.values())


def test_held_out_conversations_are_never_trained_on(own, tmp_path, monkeypatch):
    played, sample = [], train_module.sample_rollouts

    def record(policy, turns, *rest, **named):
        played.extend(name for _, name in turns)
        return sample(policy, turns, *rest, **named)

    monkeypatch.setattr(train_module, "sample_rollouts", record)
    learnt = [f"{c['id']}:{n + 1}" for c in conversations()[1:6] for n in range(len(c["turns"]))]
    environment = (own[0], own[1] | {"split": "all[1:]"})
    settings = {"steps": 2, "turns_per_step": len(learnt), "validation_share": 0.3}
    run = short_run(environment, tmp_path / "run", **settings)
    first, second = played[: len(learnt)], played[len(learnt) :]
    assert sorted(first) == sorted(second) == sorted(learnt)
    assert first != second
    assert run.settings().environments[0]["validation"] == "all[6:8]"


def test_splits_that_would_train_on_held_out_conversations_are_refused(own):
    environments = [(own[0], own[1] | {"split": split}) for split in ("all[:4]", "all")]
    with pytest.raises(OptionError, match=r"'dev-3' is held out .* do not overlap"):
        Tasks(environments, 0.1)
    assert len(Tasks([own, (own[0], own[1] | {"top_k": 1})], 0.1).drivers) == 2


def test_an_earlier_run_is_never_overwritten_and_a_finished_one_stays_as_it_is(own, run):
    before = contents(run.path)
    with pytest.raises(OptionError, match=r"holds an earlier run\. Add --resume"):
        short_run(own, run.path, seed=1)
    short_run(own, run.path, resume=True)
    assert contents(run.path) == before


def test_resuming_with_other_settings_or_data_is_refused_with_the_cause(own, run, tmp_path):
    def refused(cause, environment=own, **settings):
        with pytest.raises(OptionError, match=cause):
            short_run(environment, run.path, resume=True, **settings)

    before = contents(run.path)
    refused("steps was 3, not 4", steps=4)
    refused("top_k of environment 1 was 3, not 1", (own[0], own[1] | {"top_k": 1}))
    write_lines(tmp_path / "p.jsonl", passages()[1:])
    refused(r": the corpus of environment 1 has changed\.")
    changed = conversations()
    changed[0]["turns"][0]["question"] += " And why?"
    refused(r": the data of environment 1 has changed\.", own_environment(tmp_path, changed))
    assert contents(run.path) == before


def test_two_trainers_cannot_share_a_folder(own, run):
    with FileLock(run.path / ".lock"), pytest.raises(OptionError, match="Another process"):
        short_run(own, run.path, resume=True)


def test_a_damaged_run_is_explained(own, run):
    def explained(name, data, message):
        whole = (run.path / name).read_bytes()
        (run.path / name).write_bytes(data(whole))
        with pytest.raises(DataError, match=message):
            load_policy(run.path, "last")
        with pytest.raises(DataError, match=message):
            short_run(own, run.path, resume=True)
        (run.path / name).write_bytes(whole)

    for damage in (lambda whole: whole[:-100], lambda whole: bytes(len(whole)), lambda _: b""):
        explained("last.safetensors", damage, r"last\.safetensors is damaged")
    explained("run.json", lambda _: b'{"format_version": 999}', "has format 999, and this release")
    explained("run.json", lambda whole: whole[:40], r"run\.json: .* Fix the file")

    settings = json.loads((run.path / "run.json").read_text())
    settings["config"]["hidden"] = 9
    (run.path / "run.json").write_text(json.dumps(settings))
    with pytest.raises(DataError, match=r"does not fit the run's settings .* Restore"):
        load_policy(run.path)
    with pytest.raises(MissingDataError, match=r"has no run\.json"):
        load_policy(run.path.parent)


def test_a_damaged_log_can_be_removed_as_its_message_says(own, run):
    log = run.path / "metrics.jsonl"
    log.write_bytes(b'{"step": 0, "\xff\n')
    with pytest.raises(DataError, match="Remove it to go on"):
        short_run(own, run.path, resume=True)
    log.unlink()
    assert short_run(own, run.path, resume=True).load("last").step == 3


def test_a_line_that_a_kill_has_cut_short_is_dropped(tmp_path):
    (tmp_path / "metrics.jsonl").write_bytes(b'{"step":0}\n{"step":1}\n{"ste')
    run = RunFolder(tmp_path)
    run.rewind_log(1)
    run.log({"step": 2})
    assert run.rows() == [{"step": 0}, {"step": 1}, {"step": 2}]
