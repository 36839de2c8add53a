"""The environment under skyrl-gym's registry, and in SkyRL's generator where that is installed."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import skyrl_gym
from skyrl_gym.envs.base_text_env import BaseTextEnv
from skyrl_gym.metrics import aggregate_for_environment

from adapter_support import RETURNS, Policy, exported_in, model_folder, scripted_framing
from convsearch_agents.adapters.export import open_turn
from convsearch_agents.adapters.skyrl import configure_generator, register
from convsearch_agents.training.figures import episode_figures
from convsearch_env import Action, DataError, OptionError, RetrieverError, messages
from env_support import WordRetriever

SEARCH, ANSWER = "<search>capital</search>", "<answer>in Oslo</answer>"


@pytest.fixture(autouse=True)
def registered():
    register(tokenizer=None)


@pytest.fixture
def row(tmp_path):
    return pq.read_table(exported_in(tmp_path)).to_pylist()[0]


def started(row, max_turns=6):
    env = skyrl_gym.make(row["env_class"], env_config={}, extras=row | {"max_turns": max_turns})
    assert isinstance(env, BaseTextEnv)
    assert env.init(row["prompt"])[0] == row["prompt"]
    return env


@pytest.mark.parametrize(
    "actions",
    [
        [SEARCH, ANSWER],
        [SEARCH],
        ["hmm", SEARCH, "<search>rain</search>"],
        ["<clarify>Which capital?</clarify>"],
        ["<clarify>Which capital?</clarify>", ANSWER],
        ["hmm"] * 6,
    ],
    ids=str,
)
def test_wherever_skyrl_stops_the_return_and_the_chat_are_the_environment_s(row, actions):
    env, (shared, episode, _) = started(row), open_turn(row)
    chat, paid = list(row["prompt"]), 0.0
    for action in actions:
        output, step = env.step(action), shared.driver.step([episode], [action])[0]
        chat += [{"role": "assistant", "content": action}, *output["observations"]]
        paid, episode = paid + output["reward"], step.episode
        assert output["done"] == episode.over
    assert chat == messages(episode.state)[: 2 * len(actions) + 2 - episode.over]
    result = step.result or shared.driver.step([episode], [Action.forfeit()])[0].result
    metrics = env.get_metrics()
    assert paid == pytest.approx(result.total) == metrics["return"]
    assert metrics["forfeited"] != episode.over
    expected = episode_figures([result])
    del expected["invalid_rate"]
    assert {name: metrics[name] for name in expected} == expected


def test_environments_on_many_threads_keep_their_own_turns(row):
    def play(number):
        env = started(row)
        env.step(SEARCH if number % 2 else "hmm")
        env.step(ANSWER)
        return env.get_metrics()

    with ThreadPoolExecutor(16) as threads:
        metrics = list(threads.map(play, range(64)))
    assert [each["return_ig"] for each in metrics] == [0, 0.5] * 32
    means = aggregate_for_environment(row["env_class"], metrics)
    assert (means["searches"], means["invalid_actions"], means["return_mia"]) == (0.5, 0.5, 0.5)


def test_a_failing_retriever_raises_and_the_step_can_be_sent_again(row, monkeypatch):
    env, retriever = started(row), WordRetriever()
    monkeypatch.setattr(open_turn(row).shared.driver, "retriever", retriever)
    retriever.failure = TimeoutError("no reply")
    with pytest.raises(RetrieverError, match="no reply"):
        env.step(SEARCH)
    retriever.failure = None
    assert env.step(SEARCH)["reward"] + env.step(ANSWER)["reward"] == pytest.approx(2 / 3 + 1)
    assert env.turns == 2


@pytest.mark.parametrize(("thinks", "kind"), [(True, "invalid"), (False, "answer")])
def test_a_tag_in_reasoning_that_the_template_has_opened_is_not_acted_on(
    row, tmp_path_factory, thinks, kind
):
    tokenizer = scripted_framing(model_folder(tmp_path_factory.getbasetemp())).tokenizer
    tokenizer.chat_template += "{% if enable_thinking %}<think>\n{% endif %}"
    register(tokenizer, {"enable_thinking": thinks})
    env = started(row)
    assert env.step(f"First a search.</think>{SEARCH}")["metadata"]["action"] == "search"
    assert env.step(f"I could write {ANSWER}")["metadata"]["action"] == kind


def test_too_few_steps_and_another_prompt_are_refused(row):
    with pytest.raises(OptionError, match="Set it to 6"):
        started(row, max_turns=1)
    with pytest.raises(DataError, match="export the file again"):
        started(row | {"prompt": row["prompt"][1:]})


def build_default_settings(**changes):
    """The fields of `SkyRLTrainConfig` that are read, with SkyRL 0.5's defaults."""
    defaults = {
        "batched": False,
        "step_wise_trajectories": False,
        "chat_template": SimpleNamespace(name_or_path=None),
        "sampling_params": SimpleNamespace(stop=None),
        "eval_sampling_params": SimpleNamespace(stop=None),
        "max_turns": 1,
        "max_input_length": 512,
    }
    return SimpleNamespace(
        generator=SimpleNamespace(**defaults | changes),
        trainer=SimpleNamespace(max_prompt_length=512),
    )


def test_configure_generator_replaces_single_turn_defaults(row):
    configure_generator(settings := build_default_settings())
    generator = settings.generator
    assert started(row, generator.max_turns).max_turns == generator.max_turns
    assert {"</search>", "<noanswer/>"} < set(generator.sampling_params.stop)
    assert generator.eval_sampling_params.stop == generator.sampling_params.stop
    assert generator.max_input_length == 512 + 4096


def test_configure_generator_keeps_explicit_settings():
    settings = build_default_settings(max_turns=9, max_input_length=900)
    settings.generator.sampling_params.stop = ["END"]
    configure_generator(settings, actions=["answer"])
    generator = settings.generator
    assert (generator.max_turns, generator.max_input_length) == (9, 900)
    assert generator.sampling_params.stop == ["END", "</answer>"]
    with pytest.raises(OptionError, match=r"generator\.batched must be unset"):
        configure_generator(build_default_settings(batched=True))


class Engine:
    """What SkyRL's generator needs of its inference client."""

    def __init__(self, framing):
        self._framing, self._policy = framing, Policy(framing)

    async def generate(self, request, model):
        ids = self._policy.complete(request["prompt_token_ids"][0], 450).ids
        reason = "stop" if self._framing.has_ended(ids) else "length"
        text = self._framing.text(ids)
        return {"responses": [text], "response_ids": [ids], "stop_reasons": [reason]}

    async def finish_session(self, session):
        """It keeps nothing."""


def test_skyrl_s_own_data_set_and_generator_get_the_returns(tmp_path, tmp_path_factory):
    pytest.importorskip("skyrl", reason="needs SkyRL's trainer: run `make test-skyrl`")
    from skyrl.train.config import GeneratorConfig, SkyRLGymConfig
    from skyrl.train.dataset import PromptDataset
    from skyrl.train.generators.skyrl_gym_generator import SkyRLGymGenerator
    from skyrl.train.generators.utils import prepare_generator_input

    framing = scripted_framing(model_folder(tmp_path_factory.getbasetemp()))
    rows = PromptDataset(str(exported_in(tmp_path)), framing.tokenizer, 100, num_workers=1)
    batch = rows.collate_fn([rows[index] for index in range(len(rows))])
    request, _ = prepare_generator_input(batch, 1, None, "unused", "train", 0)
    settings = GeneratorConfig(max_turns=6, max_input_length=400)
    settings.sampling_params.logprobs = None
    generator = SkyRLGymGenerator(settings, SkyRLGymConfig(), Engine(framing), framing.tokenizer)
    output = asyncio.run(generator.generate(request))
    generator.env_executor.shutdown()
    assert list(map(sum, output["rewards"])) == pytest.approx(list(RETURNS.values()))
    # The last turn outgrows max_input_length.
    assert output["stop_reasons"] == ["stop", "stop", "stop", "length"]
    assert output["rollout_metrics"]["environment/forfeited"] == 0.25
