"""The names that release 0.1.0 documented still exist, at their documented import paths.

The lists are frozen: they come from that release's README, docs, API reference and examples. An
addition to the API passes. A removal or rename fails, and is fixed in the source, never here.
"""

import argparse
import ast
import inspect
import shlex
from annotationlib import Format
from functools import partialmethod
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pkgutil import resolve_name

import gymnasium as gym
import pytest

from convsearch_cli.main import main
from data_support import CONVERSATIONS, CUSTOM, PASSAGES, write_lines

ENV, AGENTS = "convsearch_env", "convsearch_agents"
RETRIEVAL, LM, ADAPTERS = f"{ENV}.retrieval", f"{AGENTS}.lm", f"{AGENTS}.adapters"
VERL_MODULE = f"{ADAPTERS}.verl"

# Documented names that SIGNATURES and MEMBERS do not list.
OTHER_NAMES = {
    ENV: "ConvSearchError DataError MissingDataError OptionError RetrieverError Agent User",
    f"{ENV}.env": "ConvSearchEnv",
    f"{ENV}.prompts": "DEFAULT_PROMPT",
    RETRIEVAL: "Hit Passage Retriever LUCENE_STOPWORDS",
    f"{ENV}.report": "FORMATS",
    AGENTS: "algorithms",
    LM: "models",
    f"{LM}.endpoint": "EndpointError",
    f"{AGENTS}.classic": "DEFAULT_MENU",
}

# In Python's syntax: parameters before `*` keep their positions, and `=_` marks an optional one.
SIGNATURES = {
    ENV: """
        Action(kind, text=_)
        Action.search(query)
        Action.answer(text)
        Action.clarify(question)
        Action.noanswer()
        Action.forfeit()
        ActionKind(name, instruction, effect=_, run=_, argument=_)
        ActionKind.why_unavailable(self, state)
        Agent.act(self, states)
        ChatObservation(env, max_history=_, passage_characters=_)
        ClarifyingQuestion(text, state, turn)
        ConvSearchEnv(*, render_mode=_, **arguments)
        ConvSearchEnv.accept(self, step)
        ConvSearchEnv.render(self)
        ConvSearchEnv.reset(self, *, seed=_, options=_)
        ConvSearchEnv.step(self, action)
        ConvSearchVectorEnv(num_envs=_, *, max_episode_steps=_, **arguments)
        ConvSearchVectorEnv.render(self)
        ConvSearchVectorEnv.reset(self, *, seed=_, options=_)
        ConvSearchVectorEnv.step(self, actions)
        Driver(options)
        Driver.make(env_id, **arguments)
        Driver.start(self, episode_id)
        Driver.step(self, episodes, actions)
        Evaluation(turns, absent, notes=_)
        Exchange(question, response)
        Hit(id, title, text, score)
        InformationGain(short_tokens=_, joined=_)
        Passage(id, title, text)
        Reward(**terms)
        Reward.check_data(self, turns)
        Reward.pay(self, step, best)
        Reward.preset(name)
        Reward.with_terms(self, **terms)
        Reward.zeros(self)
        Search(query, hits)
        State(episode_id, turn_id, history, question, actions, instructions, searches_left,
            steps_left, steps=_, searches=_, clarification=_, user_reply=_)
        Step(action, observation, kind, text)
        Term(function, weight=_, rising=_, needs=_)
        TranscriptObservation(env, max_length=_)
        Transition(turn, state, kind, text, search, judged, ends_turn, out_of_steps)
        Turn(*, conversation_id, history, question, response, actions, answers=_, clarifications=_,
            references=_, passage_ids=_, evidence=_, rewrite=_, reply=_, readings=_,
            is_small_talk=_)
        TurnResult(turn, state, action, prediction, rewards, step_rewards, response)
        User.reply(self, questions)
        evaluate(agent, env_id=_, *, batch_size=_, **arguments)
        messages(state, *, max_history=_, passage_characters=_)
    """,
    f"{ENV}.options": """
        Options(*, benchmark=_, split=_, domain=_, data_dir=_, dataset=_, corpus=_, distractors=_,
            retriever=_, encoder=_, top_k=_, passage_words=_, max_searches=_, episode=_, history=_,
            clarify=_, user=_, reward=_, actions=_, prompt=_)
    """,
    f"{ENV}.data.synthetic": "generate(split, seed=_)",
    f"{ENV}.evaluation": """
        evaluate_on(agent, driver)
        evaluation_driver(env_id, **arguments)
    """,
    RETRIEVAL: """
        BM25.build(passages, folder, *, k1=_, b=_, stemmer=_, stopwords=_, overwrite=_)
        BM25.load(folder)
        BM25.passages(self, every=_)
        BM25.rank(self, queries, k=_, *, threads=_)
        BM25.search(self, queries, k=_, *, threads=_)
        BM25.search_ids(self, queries, k=_)
        BM25.verify(self)
        BM25Settings(k1=_, b=_, stemmer=_, stopwords=_)
        Dense.build(passages, folder, *, encoder=_, compressed=_, overwrite=_)
        Dense.from_faiss(file, passages, folder, *, encoder=_, overwrite=_)
        Dense.load(folder, encoder=_)
        Dense.passages(self, every=_)
        Dense.search(self, queries, k=_)
        Dense.verify(self)
        Encoder(model=_, *, pooling=_, query_prefix=_, passage_prefix=_, max_tokens=_)
        Encoder.of(settings)
        Encoder.queries(self, queries)
        Hybrid(*retrievers)
        Hybrid.search(self, queries, k=_)
        RankBM25(index)
        RankBM25.search(self, queries, k=_)
        Remote(url, *, timeout=_, retries=_)
        Remote.search(self, queries, k=_)
        Retriever.search(self, queries, k)
        open_index(folder, encoder=_)
    """,
    f"{ENV}.report": """
        Comparison.of(folders, *, baseline=_, metrics=_, groups=_)
        Comparison.tests(self, baseline=_)
        formatted(comparison, kind)
        save_report(comparison, path)
    """,
    AGENTS: """
        GoldRewriteAgent(turns)
        HistoryAgent()
        LastExchangeAgent()
        OracleAgent(turns)
        QuestionAgent()
        RandomAgent(seed=_)
        SearchOnceAgent.query(self, state)
        StopwordsAgent()
    """,
    f"{AGENTS}.sentences": "best_sentence(search)",
    f"{AGENTS}.classic": """
        Choice(name, kind, write=_)
        Choice.action(self, state)
        FixedAgent(choices, searches=_, menu=_)
        Menu(choices, features=_)
        MenuAgent(menu=_)
        MenuAgent.choose(self, observations, masks)
        MenuWrapper(env, menu=_)
        MenuWrapper.action_masks(self)
    """,
    f"{AGENTS}.compact.checkpoints": "load_run(folder, checkpoint=_, reader=_)",
    f"{AGENTS}.compact.config": "CompactConfig()",
    f"{AGENTS}.compact.train": """
        train(environments, out, config=_, *, resume=_, tensorboard=_, console=_)
    """,
    f"{LM}.chat": "ChatModel.complete(self, chats, max_tokens)",
    f"{LM}.config": """
        ModelConfig(*, context=_, action_tokens=_, max_history=_, passage_characters=_)
    """,
    f"{LM}.endpoint": """
        EndpointAgent(model, base_url=_, *, max_tokens=_, max_history=_, passage_characters=_,
            seed=_, **options)
        EndpointChat(model, base_url=_, *, api_key_variable=_, temperature=_, seed=_,
            concurrency=_, timeout=_, max_retries=_)
        EndpointChat.complete(self, chats, max_tokens)
    """,
    f"{LM}.framing": """
        Framing(tokenizer, context=_, action_tokens=_, max_history=_, passage_characters=_,
            end_ids=_, template_arguments=_)
        Framing.action(self, request, ids)
        Framing.chat(self, chat)
        Framing.observation(self, state, ids)
        Framing.opening(self, state, room=_)
        Framing.request(self, state, context)
        Framing.transcript(self, state)
        Framing.within(self, context)
    """,
    f"{LM}.generation": "Generator.generate(self, requests)",
    f"{LM}.local": """
        LocalAgent(model=_, *, temperature=_, seed=_, checkpoint=_, own_prompt=_, dtype=_,
            context=_, action_tokens=_, max_history=_, passage_characters=_)
        LocalChat(model=_)
        LocalChat.complete(self, chats, max_tokens)
    """,
    f"{LM}.models": """
        dtype_of(precision)
        framing_for(name, model, config)
        load_model(name, dtype)
        load_tokenizer(name, model)
    """,
    f"{LM}.network": "Network(model)",
    f"{LM}.pipeline": """
        PipelineAgent(rewriter=_, generator=_, *, rewriter_model=_, generator_model=_, base_url=_,
            max_tokens=_, max_history=_, passage_characters=_, seed=_, uses_gold=_, **options)
    """,
    f"{LM}.rollouts": "roll_out(generator, framing, turns, group_size=_)",
    f"{LM}.sampling": """
        Sampler(network)
        Sampler.generate(self, requests)
    """,
    f"{LM}.small": "make_small_model(folder, texts, *, vocabulary=_, layers=_, width=_)",
    f"{LM}.train": """
        train(recipe, environments, out, hyperparameters=_, *, resume=_, tensorboard=_, console=_)
    """,
    f"{LM}.user": """
        ModelUser(model, base_url=_, *, max_tokens=_, max_history=_, seed=_, **options)
        ModelUser.reply(self, questions)
    """,
    f"{ADAPTERS}.export": "export_turns(path, env_id, arguments=_, *, max_history=_, overwrite=_)",
    f"{ADAPTERS}.sb3": """
        SB3Agent(model, menu=_)
        load_model(path, menu=_)
    """,
    f"{ADAPTERS}.skyrl": """
        ConvSearchTextEnv.get_metrics(self)
        ConvSearchTextEnv.init(self, prompt)
        ConvSearchTextEnv.step(self, action)
        register(tokenizer, template_arguments=_)
    """,
    f"{ADAPTERS}.trl": """
        TRLAdapter(driver, framing, generator=_, *, eval_driver=_)
        TRLAdapter.arguments(self)
        TRLAdapter.rollout_func(self, prompts, trainer)
    """,
    VERL_MODULE: "ConvSearchAgentLoop(*arguments, action_tokens=_, passage_characters=_, **named)",
}

# Properties, fields and methods that the class itself exposes.
MEMBERS = {
    f"{ENV}:Action": "kind text",
    f"{ENV}:ActionKind": "name instruction effect run argument",
    f"{ENV}:ClarifyingQuestion": "text state turn",
    f"{ENV}:ConvSearchEnv": "episode episode_ids",
    f"{ENV}:Exchange": "question response",
    f"{ENV}:Hit": "id title text score",
    f"{ENV}:Passage": "id title text",
    f"{ENV}:Search": "query hits",
    f"{ENV}:State": """
        episode_id turn_id history question actions instructions steps searches clarification
        user_reply searches_left steps_left
    """,
    f"{ENV}:Step": "action kind text observation",
    f"{ENV}:Transition": "turn state kind text search judged ends_turn out_of_steps",
    f"{ENV}:Turn": """
        conversation_id number history question response actions answers clarifications references
        passage_ids evidence rewrite reply readings is_small_talk
    """,
    f"{ENV}:TurnResult": "turn state action prediction rewards total step_rewards response",
    f"{RETRIEVAL}:BM25": "corpus_digest identity __len__",
    f"{RETRIEVAL}:Dense": "corpus_digest identity __len__",
    f"{RETRIEVAL}:Encoder": "settings fingerprint",
    f"{AGENTS}:GoldRewriteAgent": "act uses_gold",
    f"{AGENTS}:OracleAgent": "act uses_gold",
    f"{LM}.rollouts:Rollout": "ids mask log_probs spans rewards result",
    f"{ADAPTERS}.skyrl:ConvSearchTextEnv": "aggregate_metrics",
}

BENCHMARK_NAMES = ["Synthetic", "TopiOCQA", "INSCIT", "QReCC", "CORAL", "MTRAG", "Custom"]
REWARD_PRESET_TERMS = {
    "convagent": "outcome ig mia",
    "convagent-no-ig": "outcome mia",
    "convagent-no-mia": "outcome ig",
    "search-r1": "outcome",
    "chatr1": "outcome rewrite",
}
BASELINE_NAMES = "random stopwords question last-exchange history gold-rewrite oracle"
METRIC_NAMES = """
    F1 EM nDCG@3 RR R@10 action_accuracy action_macro_F1 answer_precision answer_recall return
    return_outcome return_ig return_mia searches invalid_rate
"""
MENU_CHOICE_NAMES = """
    question last-exchange history completed asked-names told-names top-title sentence lead name
    number clarify noanswer
"""
# The other names of --agent, each with options that fail before any model or server is used.
INVALID_OPTIONS_BY_AGENT = {
    "model": "model=./invalid-value",
    "endpoint": "model=name,base_url=invalid-value,timeout=invalid-value",
    "pipeline": "rewriter=./invalid-value.tsv",
    "sb3": "path=invalid-value.zip",
}

COMPACT_HYPERPARAMETERS = """
    seed steps algorithm turns_per_step group_size credit later_rewards divide_by_spread
    learning_rate pair_learning_rate pair_decay weight_decay epochs clip kl exploration gae_lambda
    hidden probes validation_share validate_every
"""
LM_HYPERPARAMETERS = """
    model seed steps turns_per_step lora_rank learning_rate warmup_steps decay_share weight_decay
    max_gradient_norm dtype micro_batch_tokens gradient_checkpointing context action_tokens
    max_history passage_characters validation_share validate_every sample_every
"""
RL_HYPERPARAMETERS = f"""{LM_HYPERPARAMETERS}
    algorithm group_size temperature credit divide_by_spread skip_equal_groups epochs clip kl
    gae_lambda value_weight value_learning_rate
"""
HYPERPARAMETERS_BY_RECIPE = {
    "compact": COMPACT_HYPERPARAMETERS,
    "convagent": RL_HYPERPARAMETERS,
    "search-r1": RL_HYPERPARAMETERS,
    "chatr1": RL_HYPERPARAMETERS,
    "sft": f"{LM_HYPERPARAMETERS} teacher reference_replies",
}

COMMANDS = [
    "demo",
    "demo --out runs/demo",
    "bench",
    "bench ID --split 'dev[:20]' --env top_k=5 --env reward=module:name --out runs/a --resume",
    "bench ID@dev --agent question runs/a --agent sb3,path=ppo.zip --seed 1 --batch-size 8",
    "report runs/a runs/b --baseline question --metric F1 --metric nDCG@3 --group 'a=runs/a-*'",
    "report runs/a --out table.tex --overwrite",
    *(f"report runs/a --format {name}" for name in ("terminal", "markdown", "csv", "latex")),
    "play ID --episode dial24 --split dev --env top_k=5",
    "play --corpus documents --agent last-exchange",
    "data",
    "data get topiocqa inscit --split dev",
    "data get qrecc --corpus",
    "data get sample",
    "data check --dataset talks.csv --corpus documents --reply escalate",
    "data cut documents passages.jsonl",
    "export ID@train --env retriever=index --max-history 2 --out train.parquet --overwrite",
    "export --split dev --out dev.parquet",
    "index passages.jsonl index --k1 1.2 --b 0.7 --stemmer french --stopwords a,the --overwrite",
    "index passages.jsonl dense --dense --compressed --encoder MODEL --max-tokens 64",
    "index passages.jsonl dense --faiss FILE --query-prefix q --passage-prefix p",
    *(f"index passages.jsonl dense --pooling {name}" for name in ("mean", "cls", "lasttoken")),
    "verify index",
    "serve index dense --host 0.0.0.0 --port 8000 --encoder MODEL",
    *(
        f"train {recipe} ID@dev ID --split train --env top_k=5 --out runs/a --resume --tensorboard "
        "--config run.toml"
        for recipe in HYPERPARAMETERS_BY_RECIPE
    ),
]


class ArgumentsParsed(Exception):
    """Stops `main` after argument parsing, before the command runs."""


def import_released_module(module_name):
    if module_name == VERL_MODULE:
        pytest.importorskip("verl", reason="needs verl: run `make test-verl`")
    return import_module(module_name)


def import_released_name(module_name, name):
    """Like `from module_name import name`, which also finds a submodule."""
    return getattr(__import__(module_name, fromlist=[name]), name)


def parse_signatures(text):
    """Yields the qualified name and `ast.arguments` of each entry of a SIGNATURES value."""
    for entry in filter(str.strip, text.split(")")):
        qualified_name, _, parameters = entry.strip().partition("(")
        yield qualified_name, ast.parse(f"def f({parameters}): ...").body[0].args


def assert_accepts_parameters(function, released):
    """Every call that the `released` signature allowed binds to the same parameters."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    positional_names = [parameter.arg for parameter in released.args]
    keyword_names = [parameter.arg for parameter in released.kwonlyargs]
    assert list(signature.parameters)[: len(positional_names)] == positional_names
    assert set(keyword_names) <= signature.parameters.keys()

    required_names = positional_names[: len(positional_names) - len(released.defaults)] + [
        name
        for name, default in zip(keyword_names, released.kw_defaults, strict=True)
        if default is None
    ]
    signature.bind(**dict.fromkeys(required_names))
    signature.bind(*positional_names, **dict.fromkeys(keyword_names))
    signature.bind(**dict.fromkeys(positional_names + keyword_names))

    kinds = {parameter.kind for parameter in signature.parameters.values()}
    assert not released.vararg or inspect.Parameter.VAR_POSITIONAL in kinds
    assert not released.kwarg or inspect.Parameter.VAR_KEYWORD in kinds


def assert_has_attributes(value, names):
    assert [name for name in names.split() if not hasattr(value, name)] == []


def assert_command_parses(arguments, monkeypatch):
    """An abbreviation does not count, or a flag that was renamed to a longer one would pass."""
    original_parse_args = argparse.ArgumentParser.parse_args

    def parse_then_stop(parser, *parse_arguments):
        original_parse_args(parser, *parse_arguments)
        raise ArgumentsParsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_then_stop)
    monkeypatch.setattr(
        argparse.ArgumentParser,
        "__init__",
        partialmethod(argparse.ArgumentParser.__init__, allow_abbrev=False),
    )
    with pytest.raises(ArgumentsParsed):
        main(arguments)


@pytest.mark.parametrize("module_name", OTHER_NAMES)
def test_module_exports_released_names(module_name):
    for name in OTHER_NAMES[module_name].split():
        assert import_released_name(module_name, name) is not None


@pytest.mark.parametrize(
    ("module_name", "qualified_name", "parameters"),
    [
        pytest.param(module_name, name, parameters, id=f"{module_name}:{name}")
        for module_name, text in SIGNATURES.items()
        for name, parameters in parse_signatures(text)
    ],
)
def test_callable_accepts_released_parameters(module_name, qualified_name, parameters):
    function = attrgetter(qualified_name)(import_released_module(module_name))
    assert_accepts_parameters(function, parameters)


@pytest.mark.parametrize("class_path", MEMBERS)
def test_class_keeps_released_members(class_path):
    assert_has_attributes(resolve_name(class_path), MEMBERS[class_path])


def test_verl_module_exists_without_verl():
    assert find_spec(VERL_MODULE) is not None


def test_cli_package_runs_as_module():
    assert find_spec("convsearch_cli.__main__") is not None


@pytest.mark.parametrize("benchmark_name", BENCHMARK_NAMES)
@pytest.mark.parametrize(("package", "prefix"), [(ENV, "ConvSearch"), (AGENTS, "ConvSearchMenu")])
def test_package_registers_environment_ids(package, prefix, benchmark_name):
    import_module(package)
    assert f"{prefix}-{benchmark_name}-v0" in gym.registry


@pytest.fixture
def env_arguments():
    return {"dataset": CONVERSATIONS, "corpus": PASSAGES}


def test_gym_make_accepts_released_arguments(env_arguments, tmp_path):
    env = gym.make(
        f"{ENV}:{CUSTOM}",
        **env_arguments,
        split="all[:1]",
        data_dir=tmp_path,
        domain=None,
        distractors=[{"id": "extra", "text": "Nobody founded it."}],
        retriever="rank-bm25",
        encoder=None,
        top_k=1,
        passage_words=20,
        max_searches=1,
        episode="turn",
        history="agent",
        clarify="end",
        user=lambda question: None,
        reward="search-r1",
        actions=["search", "answer", "clarify", "noanswer"],
        prompt="{max_searches} {max_steps} {actions}",
        render_mode="ansi",
    )
    _, info = env.reset(options={"episode_id": "harbor:1"})
    assert info.keys() >= {"state", "action", "rewards", "result"}
    assert info["rewards"].keys() >= {"outcome", "ig", "mia"}
    assert info["state"].instructions.startswith("1 4 ")
    assert "{actions}" not in info["state"].instructions


def test_entry_point_accepts_benchmark_argument(env_arguments):
    spec = gym.envs.registration.EnvSpec(
        "MySearch-v0", "convsearch_env.env:ConvSearchEnv", kwargs={"benchmark": "Custom"}
    )
    assert list(gym.make(spec, **env_arguments).unwrapped.episode_ids) == ["harbor", "river"]


def test_menu_environment_keeps_choices_and_spaces(env_arguments):
    menu = resolve_name(f"{AGENTS}.classic:DEFAULT_MENU")
    assert [choice.name for choice in menu.choices] == MENU_CHOICE_NAMES.split()
    assert menu["history"] is menu.choices[2]
    env = gym.make(f"{AGENTS}:ConvSearchMenu-Custom-v0", menu=menu, **env_arguments)
    observation, _ = env.reset(seed=0)
    assert (observation.shape, env.action_masks().shape) == ((186,), (13,))


@pytest.mark.parametrize("preset_name", REWARD_PRESET_TERMS)
def test_reward_preset_keeps_terms(preset_name):
    terms = resolve_name(f"{ENV}:Reward").preset(preset_name).terms
    assert set(terms) == set(REWARD_PRESET_TERMS[preset_name].split())


def test_driver_keeps_released_attributes(env_arguments):
    driver = resolve_name(f"{ENV}:Driver").make(CUSTOM, **env_arguments)
    assert_has_attributes(driver, "data corpus index episode_ids")
    assert len(driver.data.turns.values()) == 4
    assert list(driver.rules.reward.terms) == ["outcome", "ig", "mia"]
    assert_has_attributes(driver.index, "settings folder")
    (step,) = driver.step([driver.start("river")], ["<noanswer>"])
    assert_has_attributes(step, "episode observation reward action rewards result")
    assert_has_attributes(step.episode, "state over")


def test_evaluation_keeps_released_attributes_and_metrics(env_arguments):
    agent = resolve_name(f"{AGENTS}:QuestionAgent")()
    evaluation = resolve_name(f"{ENV}:evaluate")(agent, CUSTOM, **env_arguments)
    assert evaluation.keys() >= set(METRIC_NAMES.split())
    assert_has_attributes(evaluation, "metrics turns absent notes")
    assert_has_attributes(evaluation.turns[0], "result scores")


def test_synthetic_split_keeps_released_attributes():
    split = resolve_name(f"{ENV}.data.synthetic:generate")("dev")
    assert (len(split.conversations), len(split.passages)) == (300, 21_600)


def test_compact_config_keeps_hyperparameters():
    config_class = resolve_name(f"{AGENTS}.compact.config:CompactConfig")
    values = {name: getattr(config_class(), name) for name in COMPACT_HYPERPARAMETERS.split()}
    assert config_class(**values) == config_class()


def test_train_returns_run_with_path(env_arguments, tmp_path):
    config_class = resolve_name(f"{AGENTS}.compact.config:CompactConfig")
    config = config_class(steps=1, turns_per_step=1, group_size=2, hidden=8)
    train = resolve_name(f"{AGENTS}.compact.train:train")
    run = train([(CUSTOM, env_arguments)], tmp_path / "run", config)
    for name in ("run.json", "metrics.jsonl", "best.safetensors", "last.safetensors", "curve.png"):
        assert (run.path / name).is_file()


@pytest.fixture
def bench_command(tmp_path):
    dataset_path = write_lines(tmp_path / "conversations.jsonl", CONVERSATIONS)
    corpus_path = write_lines(tmp_path / "passages.jsonl", PASSAGES)
    return [
        *("bench", CUSTOM, "--out", str(tmp_path / "results")),
        *("--env", f"dataset={dataset_path}", "--env", f"corpus={corpus_path}"),
    ]


@pytest.mark.parametrize("agent_names", [BASELINE_NAMES, "baselines"])
def test_bench_accepts_baseline_names(bench_command, tmp_path, agent_names):
    assert main([*bench_command, "--agent", *agent_names.split()]) == 0
    comparison = resolve_name(f"{ENV}.report:Comparison").of([tmp_path / "results"])
    assert comparison.estimates.keys() >= set(BASELINE_NAMES.split())
    assert_has_attributes(comparison, "metrics asked shown caveats")
    assert_has_attributes(comparison.estimates["question"]["F1"], "mean low high spread")
    assert_has_attributes(
        comparison.tests("history")["question"]["F1"], "difference low high p p_holm"
    )


@pytest.mark.parametrize("agent_name", INVALID_OPTIONS_BY_AGENT)
def test_bench_resolves_agent_name(bench_command, capsys, agent_name):
    """An error about the option's value shows that the name and the option were accepted."""
    description = f"{agent_name},{INVALID_OPTIONS_BY_AGENT[agent_name]}"
    assert main([*bench_command, "--agent", description]) == 2
    assert "invalid-value" in capsys.readouterr().err


@pytest.mark.parametrize("command", COMMANDS)
def test_cli_parses_released_command(command, monkeypatch):
    assert_command_parses(shlex.split(command), monkeypatch)


@pytest.mark.parametrize("recipe", HYPERPARAMETERS_BY_RECIPE)
def test_cli_parses_hyperparameter_flags(recipe, monkeypatch):
    flags = [f"--{name.replace('_', '-')}=1" for name in HYPERPARAMETERS_BY_RECIPE[recipe].split()]
    assert_command_parses(["train", recipe, "--out", "runs/a", *flags], monkeypatch)
