"""What has gone wrong in other trainers of language-model agents."""

import math
from itertools import compress

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from convsearch_agents import algorithms
from convsearch_agents.lm import credit, models
from convsearch_agents.lm.config import RLConfig
from convsearch_agents.lm.local import LocalAgent
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.rollouts import roll_out
from convsearch_agents.lm.scoring import Scorer
from convsearch_agents.lm.update import PolicyUpdater
from convsearch_agents.training.tasks import Tasks
from convsearch_env import OptionError, Reward
from env_support import CAPITAL, WordRetriever
from lm_support import (
    ANSWER,
    PROMPT,
    SEARCH,
    driver_of,
    flat,
    framing_of,
    plain_scores,
    random_model,
    recorded_steps,
    rollout_of,
    scripted_turn,
    shake,
    short_run,
    three_five_two,
    trained,
    untrained_folder,
    warm_folder,
)

DROPS_REASONING = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content.split('</think>')[-1] }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


@pytest.fixture
def untrained(tmp_path_factory):
    return untrained_folder(tmp_path_factory.getbasetemp())


def group_of(*lengths):
    return [rollout_of([[1, 2, 3], [4 + n % 7] * n], [float(n)]) for n in lengths]


def test_the_instructions_and_the_question_outlast_long_search_results(untrained):
    long = [{"id": str(n), "title": "", "text": "capital " * 200} for n in range(2)]
    marked = {"question": "Where is Xyzzy?", "answers": ["Oslo"]}
    driver = driver_of(
        *[CAPITAL] * 20, marked, retriever=WordRetriever(long), max_searches=4, top_k=1
    )
    framing = framing_of(untrained, context=256, action_tokens=16, max_history=1)
    rollout, contexts = scripted_turn(framing, driver, *[SEARCH] * 4, ANSWER)
    assert (len(contexts), rollout.result.prediction) == (5, "Oslo")
    assert len(rollout.ids) <= 256
    for text in map(framing.text, contexts):
        assert PROMPT in text
        assert "Xyzzy" in text
    with pytest.raises(OptionError, match=r"the question of turn c:1 take .* Raise context"):
        scripted_turn(framing, driver_of(prompt="Reply well. " * 100), ANSWER)


def test_training_sees_the_sampled_ids_in_the_context_they_were_sampled_in(untrained):
    framing = framing_of(untrained, DROPS_REASONING)
    apart = framing.tokenizer.convert_tokens_to_ids(["Ġ", "t", "h", "e"])
    assert len(framing.encode(framing.text(apart))) == 1
    actions = [
        [*framing.encode("<think>"), *apart, *framing.encode(f"</think>{action}")]
        for action in (SEARCH, ANSWER)
    ]
    rollout, contexts = scripted_turn(framing, driver_of(), *actions)
    assert [rollout.ids[start:end] for start, end in rollout.spans] == actions
    assert [rollout.ids[:start] for start, _ in rollout.spans] == contexts
    assert contexts[1][: len(contexts[0]) + len(actions[0])] == contexts[0] + actions[0]
    assert list(compress(rollout.ids, rollout.mask)) == actions[0] + actions[1]


def test_retrieved_tokens_are_attended_to_but_not_learnt_and_the_end_token_is_learnt(untrained):
    framing = framing_of(untrained)
    (rollout,) = roll_out(three_five_two(framing), framing, [(driver_of(), "c:1")])
    assert rollout.mask[rollout.spans[0][0] :] == [True] * 3 + [False] * 5 + [True] * 2
    model = random_model(vocab_size=len(framing.tokenizer))
    assert model.config.pad_token_id == rollout.ids[-1]
    scorer = PolicyUpdater(Network(model), RLConfig()).scorer([rollout])
    # The plain computation attends to every token.
    expected, _ = plain_scores(model, rollout.ids, rollout.mask)
    assert scorer.count == 5
    assert torch.allclose(scorer.measure(lambda scores: scores.log_probs), expected, atol=1e-4)


@pytest.mark.parametrize(("observed", "value"), [(2, 0.0), (50, 100.0)])
def test_the_final_reward_reaches_actions_before_a_search(observed, value):
    mask = torch.tensor([[True, *[False] * observed, True]])
    rewards = torch.tensor([[0.0] * (observed + 1) + [1.0]])
    advantages, _ = algorithms.gae(rewards, ~mask * value, mask, 0.9, 1.0)
    assert advantages[mask].tolist() == pytest.approx([0.9, 1.0])
    # The trainer does not discount, so its lambda plays that part.
    rollout = rollout_of([[1], [2], [3] * observed, [4]], [0.0, 1.0])
    _, targets = credit.ppo_advantages([rollout], torch.zeros(2), RLConfig(gae_lambda=0.9))
    assert targets.tolist() == pytest.approx([0.9, 1.0])


@pytest.mark.parametrize(
    "group",
    [[[0.35]] * 8, [[0.35]], [[0.1, 0.25], [0.35]], [[0.3, 0.6, -0.9], [0.25, -0.25]]],
    ids=["eight", "one", "equal sums", "sums that cancel"],
)
def test_equal_rewards_give_advantages_of_exactly_0(group):
    rollouts = [rollout_of([[1], [2]] * len(rewards), rewards) for rewards in group]
    advantages = credit.grpo_advantages(rollouts, RLConfig(group_size=len(group)))
    assert set(torch.cat(advantages).tolist()) == {0.0}


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_a_nan_reward_never_reaches_the_weights(untrained, algorithm):
    driver = driver_of(reward=Reward(broken=lambda transition: math.nan))
    with pytest.raises(OptionError, match="'broken' returned nan"):
        scripted_turn(framing_of(untrained), driver, ANSWER)
    model = random_model()
    before = flat(model.parameters())
    updater = PolicyUpdater(Network(model), RLConfig(algorithm=algorithm, group_size=2))
    with pytest.raises(ValueError, match="NaN"):
        updater.reinforce([*group_of(1), rollout_of([[1, 2], [3]], [math.nan])], 1)
    assert torch.equal(flat(model.parameters()), before)


def test_the_gradient_does_not_depend_on_how_the_batch_is_divided():
    gradients, passes = [], []
    for tokens in (1, 22, 1000):
        model = random_model()
        model.register_forward_hook(lambda *_, size=tokens: passes.append(size))
        config = RLConfig(group_size=4, micro_batch_tokens=tokens, max_gradient_norm=1e9, kl=0)
        updater = PolicyUpdater(Network(model), config)
        steps = recorded_steps(updater)
        updater.reinforce(group_of(1, 2, 5, 20), 1)
        gradients.append(steps[0][1])
    assert passes.count(1) > passes.count(22) > passes.count(1000)
    assert gradients[0].abs().max() > 0.1
    assert all(torch.allclose(each, gradients[0], atol=1e-5) for each in gradients)


def test_a_checkpoint_s_generation_settings_do_not_replace_the_temperature(untrained, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(untrained)
    model.generation_config.update(do_sample=True, top_k=1, temperature=0.01)
    model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(untrained).save_pretrained(tmp_path)
    assert GenerationConfig.from_pretrained(tmp_path).top_k == 1

    def samples(folder):
        agent = LocalAgent(folder, temperature=1, seed=3, dtype="float32")
        return agent.act([driver_of().start("c:1").state] * 16)

    assert len(set(samples(tmp_path))) > 4
    assert samples(tmp_path) == samples(untrained)


def test_the_reference_is_the_starting_policy_with_its_adapter_and_extra_layer(tmp_path):
    random_model().save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    settings = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], modules_to_save=["lm_head"])
    start = get_peft_model(base, settings)
    shake(trained(start), 0.2)
    start.save_pretrained(tmp_path / "adapter")
    rollouts = group_of(2, 5)
    expected = torch.cat([plain_scores(start, each.ids, each.mask)[0] for each in rollouts])

    network = models.trainable_network(str(tmp_path / "adapter"), "float32", 2, seed=0)
    updater = PolicyUpdater(network, RLConfig(group_size=2, learning_rate=0.01, warmup_steps=0))
    assert updater.reinforce(rollouts, 1)["kl"] == pytest.approx(0, abs=1e-9)
    assert torch.allclose(
        updater.reference_log_probs(updater.scorer(rollouts)), expected, atol=1e-5
    )
    assert updater.reinforce(rollouts, 2)["kl"] > 1e-3


def test_the_output_layer_sees_only_the_action_positions():
    model, rows = random_model(vocab_size=50_000, initializer_range=0.05), []
    ids, mask = list(range(1, 513)), [False] * 500 + [True] * 12
    with torch.no_grad():
        expected, _ = plain_scores(model, ids, mask)
    network = Network(model)
    model.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[1]))
    got = Scorer(network, [(ids, mask)], 1024).measure(lambda scores: scores.log_probs)
    assert torch.allclose(got, expected, atol=1e-5, rtol=0)
    # Shapes are rounded up.
    assert 12 <= sum(rows) <= 16


def test_the_best_checkpoint_survives_a_collapse(tmp_path, tmp_path_factory, monkeypatch):
    warm, weights = warm_folder(tmp_path_factory.getbasetemp()), []
    scores, right = iter([0.2, 0.6, 0.0, 0.0]), algorithms.kl_estimate

    def validate(tasks, agent):
        weights.append(flat(agent._generator._network.model.parameters()))
        return {"return": (score := next(scores)), "F1": score}

    monkeypatch.setattr(Tasks, "validate", validate)
    monkeypatch.setattr(
        algorithms,
        "kl_estimate",
        lambda *both: right(*both) * (math.inf if len(weights) == 2 else 1),
    )
    run = short_run("convagent", tmp_path / "run", model=warm, steps=3, validate_every=1)
    rows = run.rows()[1:]
    assert [row["skipped_updates"] for row in rows] == [0, 1, 0]
    assert rows[1]["gradient_norm"] is None
    assert all({"kl", "entropy", "invalid_rate"} <= row.keys() for row in rows)
    assert [torch.equal(each, weights[1]) for each in weights] == [False, True, True, False]
    assert torch.equal(
        flat(AutoModelForCausalLM.from_pretrained(run.path).parameters()), weights[1]
    )
    assert all(tensor.isfinite().all() for tensor in run.load("last").tensors.values())
    assert (run.path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_kl_is_still_logged_when_every_rollout_earns_the_same():
    model = random_model()
    updater = PolicyUpdater(Network(model), RLConfig(group_size=2))
    rollout = rollout_of([[1, 2], [3, 4, 5]], [0.0])
    reference, _ = plain_scores(model, rollout.ids, rollout.mask)
    shake(trained(model), 0.1)
    now, before = plain_scores(model, rollout.ids, rollout.mask)[0], flat(model.parameters())
    rollout.log_probs[2:] = now.tolist()
    figures = updater.reinforce([rollout] * 2, 1)
    assert figures["equal_groups"] == 1
    assert figures["kl"] == pytest.approx(
        algorithms.kl_estimate(now, reference).mean().item(), 1e-3
    )
    assert torch.equal(flat(model.parameters()), before)
