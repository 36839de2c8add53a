"""A local model's reasoning, template arguments and prompt, and its files under `--resume`."""

import json
import pickle
import shutil

import pytest

from convsearch_agents.bench import bench
from convsearch_agents.lm.generation import Completion
from convsearch_agents.lm.local import LocalAgent, LocalChat
from convsearch_agents.lm.pipeline import PipelineAgent
from convsearch_agents.lm.sampling import Sampler
from convsearch_agents.lm.user import ModelUser
from convsearch_agents.loading import compute_agent_digests, load_agent, load_user
from convsearch_env import Action, FallbackError, OptionError, evaluate
from convsearch_env.report import Comparison
from data_support import CUSTOM, PASSAGES, Scripted, write
from lm_support import PROMPT, driver_of, framing_of, short_run, untrained_folder

REASONING_TEMPLATE = (
    "{% for message in messages %}{{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}effort={{ reasoning_effort }} "
    "{% if enable_thinking is not false %}<think>{% endif %}{% endif %}"
)
TURN = {"question": "When did Tin Bridge open?", "answers": ["1702"]}
DATA = {"dataset": [{"id": "x", "turns": [TURN, TURN]}], "corpus": PASSAGES, "prompt": "Go."}


@pytest.fixture(scope="module")
def plain_model(tmp_path_factory):
    return untrained_folder(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def reasoning_model(plain_model, tmp_path_factory):
    directory = shutil.copytree(plain_model, tmp_path_factory.mktemp("reasoning") / "model")
    write(directory / "chat_template.jinja", REASONING_TEMPLATE)
    return directory


@pytest.fixture(scope="module")
def run_directory(reasoning_model, tmp_path_factory):
    settings = {"steps": 1, "template_arguments": {"enable_thinking": False}}
    out = tmp_path_factory.mktemp("runs") / "sft"
    return short_run("sft", out, model=reasoning_model, **settings).path


@pytest.fixture
def requests(monkeypatch):
    """The sampler's requests. Each is served with a limit of 3 tokens, for speed."""
    recorded, generate = [], Sampler.generate

    def record_requests(sampler, batch):
        recorded.extend(batch)
        return generate(sampler, [request.__replace__(limit=3) for request in batch])

    monkeypatch.setattr(Sampler, "generate", record_requests)
    return recorded


def decode_prompt(model, request):
    return framing_of(model).tokenizer.decode(request.context)


def test_local_unfinished_reasoning_is_fallback(reasoning_model):
    with pytest.raises(FallbackError, match="token limit"):
        evaluate(PipelineAgent(rewriter_model=reasoning_model, max_tokens=3), CUSTOM, **DATA)
    asker = Scripted(Action.clarify("Which?"), Action.answer("1702"))
    with pytest.raises(FallbackError, match=r"the user.*token limit"):
        evaluate(asker, CUSTOM, user=ModelUser(reasoning_model, max_tokens=3), **DATA)


def test_local_finished_reasoning_is_saved_apart_from_answer(reasoning_model, monkeypatch):
    framing = framing_of(reasoning_model)
    ids = [*framing.encode("Who</think>1702"), framing.tokenizer.eos_token_id]
    monkeypatch.setattr(Sampler, "generate", lambda _, batch: [Completion(ids) for _ in batch])
    scores = evaluate(PipelineAgent(generator_model=reasoning_model), CUSTOM, **DATA)
    assert (scores["F1"], scores["fallback_rate"]) == (1, 0)
    assert scores.turns[0].model_calls[0].reasoning == "Who"


def test_local_default_limits_depend_on_reasoning(plain_model, reasoning_model, requests):
    state = driver_of().start("c:1").state
    for model in (plain_model, reasoning_model):
        LocalAgent(model).act([state])
        PipelineAgent(generator_model=model).act([state.__replace__(searches_left=0)])
    limits = [request.limit for request in requests]
    assert limits[:2] == [512, 128]
    assert min(limits[2:]) > 1000


@pytest.mark.parametrize(
    "prefix", ["model,model", "pipeline,generator_model", "pipeline,generator"]
)
@pytest.mark.parametrize(
    "option",
    [
        "enable_thinking=false",
        'template_arguments={"enable_thinking":false,"other":1}',
        'extra_body={"chat_template_kwargs":{"enable_thinking":false}}',
    ],
)
def test_template_options_reach_local_model(reasoning_model, requests, prefix, option):
    agent = load_agent(f"{prefix}={reasoning_model},{option},reasoning_effort=low", None, seed=0)
    agent.act([driver_of().start("c:1").state.__replace__(searches_left=0)])
    assert decode_prompt(reasoning_model, requests[0]).rstrip().endswith("effort=low")


def test_local_model_rejects_server_fields(plain_model):
    with pytest.raises(OptionError, match=r"only set 'chat_template_kwargs', got \['top_k'\]"):
        LocalAgent(plain_model, extra_body={"top_k": 1})
    with pytest.raises(OptionError, match="cannot set 'tokenize'"):
        LocalChat(plain_model, template_arguments={"tokenize": True})


def test_run_defaults_to_its_template_arguments(run_directory, requests):
    state, chat = driver_of().start("c:1").state, [{"role": "user", "content": "Who?"}]
    LocalAgent(run_directory, reasoning_effort="low").act([state])
    pickle.loads(pickle.dumps(LocalChat(run_directory))).complete([chat], 3)
    LocalAgent(run_directory, enable_thinking=True).act([state])
    prompts = [decode_prompt(run_directory, request) for request in requests]
    assert [prompt.endswith("<think>") for prompt in prompts] == [False, False, True]


def test_bench_records_prompt_that_was_used(run_directory, tmp_path, requests):
    agents = [f"{run_directory},label=own", f"{run_directory},own_prompt=false,label=env"]
    bench(CUSTOM, agents, DATA, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    used = [row.get("prompt", results["settings"]["prompt"]) for row in results["agents"]]
    assert used == [PROMPT, "Go."]
    for prompt, request in zip(used, (requests[0], requests[-1]), strict=True):
        assert decode_prompt(run_directory, request).lstrip().startswith(prompt)
    caveats = Comparison.of([tmp_path]).caveats
    assert "own was shown its training prompt, not the environment's." in caveats
    assert PipelineAgent(run_directory, run_directory).custom_instructions == PROMPT


def overwrite_last_weight(directory):
    path = directory / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"\0\0\0\1")


@pytest.mark.parametrize(
    "change_model",
    [overwrite_last_weight, lambda model: write(model / "chat_template.jinja", "{{ messages }}")],
)
def test_bench_resume_refuses_changed_model(plain_model, tmp_path, change_model):
    model, out = shutil.copytree(plain_model, tmp_path / "model"), tmp_path / "out"
    agents = [f"model,model={model},action_tokens=2"]
    bench(CUSTOM, agents, DATA, out)
    write(model / "README.md", "Notes change no output.")
    bench(CUSTOM, agents, DATA, out, resume=True)
    change_model(model)
    with pytest.raises(OptionError, match=r"model files of .* \(model\) have changed"):
        bench(CUSTOM, agents, DATA, out, resume=True)


def test_bench_resume_refuses_changed_model_of_unfinished_agent(plain_model, tmp_path, monkeypatch):
    model, out = shutil.copytree(plain_model, tmp_path / "model"), tmp_path / "out"
    agents, act = [f"model,model={model},action_tokens=2"], LocalAgent.act

    def interrupt_second_turn(agent, states):
        if states[0].history:
            raise KeyboardInterrupt
        return act(agent, states)

    monkeypatch.setattr(LocalAgent, "act", interrupt_second_turn)
    with pytest.raises(KeyboardInterrupt):
        bench(CUSTOM, agents, DATA, out)
    monkeypatch.undo()
    overwrite_last_weight(model)
    with pytest.raises(OptionError, match="have changed"):
        bench(CUSTOM, agents, DATA, out, resume=True)


def test_bench_resume_refuses_changed_user_model(plain_model, tmp_path):
    model, out = shutil.copytree(plain_model, tmp_path / "model"), tmp_path / "out"
    bench(CUSTOM, ["question"], DATA | {"user": load_user(f"model,model={model}")}, out)
    overwrite_last_weight(model)
    arguments = DATA | {"user": load_user(f"model,model={model}")}
    with pytest.raises(OptionError, match=r"\(user.model\) have changed"):
        bench(CUSTOM, ["history"], arguments, out, resume=True)


def test_bench_resumes_results_without_model_digests(plain_model, tmp_path):
    agents = [f"model,model={plain_model},action_tokens=2"]
    bench(CUSTOM, agents, DATA, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    del results["agents"][0]["model_digests"]
    write(tmp_path / "results.json", json.dumps(results))
    assert len(bench(CUSTOM, [*agents, "question"], DATA, tmp_path, resume=True).agents) == 2


def test_agent_digests_cover_adapter_base_and_hub_revision(plain_model, smollm, tmp_path):
    base = shutil.copytree(plain_model, tmp_path / "base")
    write(tmp_path / "lora/adapter_config.json", json.dumps({"base_model_name_or_path": str(base)}))
    description = f"pipeline,rewriter_model={tmp_path / 'lora'}"
    before = compute_agent_digests(description)
    overwrite_last_weight(base)
    assert compute_agent_digests(description) != before
    digests = compute_agent_digests("model,model=HuggingFaceTB/SmolLM2-135M-Instruct")
    assert f"snapshots/{digests['model']}" in smollm
