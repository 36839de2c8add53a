"""The agent loop in verl's own worker, from its own settings and data set, without Ray."""

import asyncio
from collections import Counter

import pytest

pytest.importorskip("verl", reason="needs verl: run `make test-verl`")

from hydra import compose, initialize_config_module
from verl import DataProto
from verl.experimental.agent_loop import AgentLoopWorker
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

from adapter_support import (
    ACTION_TOKENS,
    RETURNS,
    Policy,
    exported_in,
    model_folder,
    own_rollouts,
    scripted_framing,
)
from convsearch_agents.adapters.engines import EngineError
from convsearch_agents.adapters.export import open_turn
from convsearch_env import OptionError, RetrieverError
from env_support import CAPITAL, COST, WordRetriever, write_lines

LOOPS = f"""
- name: convsearch
  _target_: convsearch_agents.adapters.verl.ConvSearchAgentLoop
  action_tokens: {ACTION_TOKENS}
"""


class Server:
    """Takes the place of `LLMServerClient`. A rollout's weights get newer with each request."""

    def __init__(self, policy):
        self.policy, self.requests, self.settings = policy, Counter(), []

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        self.requests[request_id] += 1
        self.settings.append(sampling_params)
        stop = sampling_params.get("stop", ())
        written = self.policy.complete(prompt_ids, sampling_params["max_tokens"], stop)
        version = self.requests[request_id]
        return TokenOutput(
            token_ids=written.ids,
            log_probs=written.log_probs if sampling_params["logprobs"] else None,
            extra_fields={"min_global_steps": version, "max_global_steps": version},
        )


@pytest.fixture
def model(tmp_path_factory):
    return model_folder(tmp_path_factory.getbasetemp())


@pytest.fixture
def server(model):
    return Server(Policy(scripted_framing(model)))


@pytest.fixture
def generate(model, server, tmp_path):
    (tmp_path / "loops.yaml").write_text(LOOPS)

    def run(*overrides, path=None, before=None):
        defaults = [
            f"actor_rollout_ref.model.path='{model}'",
            "actor_rollout_ref.rollout.name=vllm",
            "actor_rollout_ref.rollout.calculate_log_probs=true",
            f"actor_rollout_ref.rollout.agent.agent_loop_config_path='{tmp_path}/loops.yaml'",
            "data.filter_overlong_prompts=false",
        ]
        with initialize_config_module("verl.trainer.config", version_base=None):
            config = compose("ppo_trainer", [*defaults, *overrides])
        worker = AgentLoopWorker(config, server)
        rows = list(RLHFDataset(str(path or exported_in(tmp_path)), worker.tokenizer, config.data))
        if before:
            before(rows[0])
        return asyncio.run(worker.generate_sequences(DataProto.from_single_dict(collate_fn(rows))))

    return run


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_tokens_masks_and_rewards_equal_our_own_trainer_s(
    generate, server, model, tmp_path, engine
):
    output = generate(f"actor_rollout_ref.rollout.name={engine}")
    width = output.batch["prompts"].shape[1]
    for row, rollout in enumerate(own_rollouts(scripted_framing(model), tmp_path).values()):
        tensors, start = output.batch[row], rollout.opening_length
        attended = tensors["attention_mask"].bool()
        assert tensors["input_ids"][attended].tolist() == rollout.ids
        assert tensors["response_mask"][attended[width:]].tolist() == rollout.mask[start:]
        assert tensors["rollout_log_probs"][attended[width:]].tolist() == rollout.log_probs[start:]
        for name, value in rollout.result.rewards:
            assert output.non_tensor_batch[f"return_{name}"][row] == value
    assert output.batch["rm_scores"].sum(1).tolist() == pytest.approx(list(RETURNS.values()))
    assert output.non_tensor_batch["forfeited"].tolist() == [0, 0, 0, 1]
    assert {"stop" in each for each in server.settings} == {engine == "vllm"}
    assert output.non_tensor_batch["min_global_steps"].tolist() == [1] * 4
    assert sorted(output.non_tensor_batch["max_global_steps"]) == sorted(server.requests.values())


def test_a_turn_that_fills_the_response_is_forfeited_and_not_cut(generate):
    output = generate(
        "data.max_response_length=12", "actor_rollout_ref.rollout.calculate_log_probs=false"
    )
    assert output.batch["responses"].shape == (4, 12)
    assert output.non_tensor_batch["forfeited"].tolist() == [1, 0, 1, 1]
    assert "rollout_log_probs" not in output.batch


def test_a_long_prompt_loses_its_history_and_keeps_the_instructions(generate, model, tmp_path):
    long = [{"id": "c", "turns": [CAPITAL, CAPITAL, CAPITAL, COST]}]
    path = exported_in(tmp_path, dataset=write_lines(tmp_path / "long.jsonl", long))
    prompt = generate("data.max_prompt_length=80", path=path).batch["prompts"][-1]
    text = scripted_framing(model).text(prompt.tolist())
    assert "Reply." in text
    assert text.endswith(COST["question"])
    assert 0 < text.count("User:") < 3


def test_arguments_reach_the_chat_template(generate, model):
    template = "{{ mark }}" + scripted_framing(model).tokenizer.chat_template
    output = generate(
        f'actor_rollout_ref.model.custom_chat_template="{template}"',
        "+data.apply_chat_template_kwargs.mark=Marked",
    )
    assert "Marked" in scripted_framing(model).text(output.batch["prompts"][0].tolist())


@pytest.mark.parametrize(
    "setting",
    ["data.max_prompt_length=5", "actor_rollout_ref.rollout.enable_rollout_routing_replay=true"],
)
def test_a_setting_that_cannot_be_met_is_refused(generate, setting):
    # Hydra wraps what a constructor raises.
    with pytest.raises(Exception, match=setting.partition("=")[0].rpartition(".")[2]) as raised:
        generate(setting)
    assert isinstance(raised.value.__cause__ or raised.value, OptionError)


def test_a_failing_retriever_raises(generate):
    retriever = WordRetriever()
    retriever.failure = TimeoutError("no reply")
    with pytest.raises(RetrieverError, match="no reply"):
        generate(before=lambda row: setattr(open_turn(row).shared.driver, "retriever", retriever))


def test_an_aborted_request_raises(generate, server):
    async def aborted(request_id, **_):
        return TokenOutput(token_ids=[], stop_reason="aborted")

    server.generate = aborted
    with pytest.raises(EngineError, match="aborted"):
        generate()
