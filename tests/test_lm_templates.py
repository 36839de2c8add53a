"""Chat templates: their arguments, their end of a message, and tokenization within a chat."""

import json
import shutil
import string
from itertools import compress

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from convsearch_agents.lm.config import RECIPES, ModelConfig
from convsearch_agents.lm.framing import Framing
from convsearch_agents.training.hyperparameters import checked
from convsearch_env import ActionKind, OptionError, messages
from lm_support import (
    ANSWER,
    SEARCH,
    driver_of,
    framing_of,
    scripted_turn,
    short_run,
    untrained_folder,
)


@pytest.fixture
def untrained(tmp_path_factory):
    return untrained_folder(tmp_path_factory.getbasetemp())


@pytest.mark.parametrize("recipe", RECIPES)
def test_template_arguments_reach_every_recipe(untrained, tmp_path, recipe):
    model_directory = shutil.copytree(untrained, tmp_path / "model")
    with (model_directory / "chat_template.jinja").open("a") as file:
        file.write("{% if enable_thinking is false %}<think></think>{% endif %}")
    settings = {"template_arguments": '{"enable_thinking": false}', "steps": 1, "action_tokens": 1}
    run = short_run(recipe, tmp_path / "run", model=model_directory, **settings)
    assert "<|assistant|><think></think>" in run.rows()[1]["sample"]
    assert run.settings().config["template_arguments"] == {"enable_thinking": False}


def test_resume_defaults_missing_template_arguments(untrained, tmp_path):
    path = short_run("sft", tmp_path / "run", model=untrained, steps=1).path / "run.json"
    stored = json.loads(path.read_bytes())
    del stored["config"]["template_arguments"]
    path.write_text(json.dumps(stored))
    short_run("sft", path.parent, model=untrained, steps=1, resume=True)
    with pytest.raises(OptionError, match=r"template_arguments was \{\}, not"):
        short_run(
            "sft", path.parent, model=untrained, steps=1, resume=True, template_arguments={"a": 1}
        )


@pytest.mark.parametrize("value", ["enable_thinking=false", "[1]", "", 3, {"a": object()}])
def test_template_arguments_must_be_json_object(value):
    with pytest.raises(OptionError, match=r"template_arguments cannot be .* a JSON object"):
        checked({"template_arguments": value}, ModelConfig)


@pytest.mark.parametrize("prompt", ["", "Reply."])
@pytest.mark.parametrize("action", ["<handoff>", "<handoff/>"])
def test_sampling_stops_at_custom_action_without_text(untrained, prompt, action):
    kinds = ["answer", ActionKind("handoff", "calls a person.", "reply", argument=None)]
    framing, driver = framing_of(untrained), driver_of(prompt=prompt, actions=kinds)
    rollout, _ = scripted_turn(framing, driver, f"{action} more {ANSWER}")
    assert framing.text(rollout.ids[slice(*rollout.spans[0])]).strip() == action
    assert rollout.result.action == "handoff"


def test_sampling_continues_in_builtin_name_redefined_with_text(untrained):
    kinds = ["answer", ActionKind("noanswer", "declines.", "reply", argument="reason")]
    rollout, _ = scripted_turn(
        framing_of(untrained), driver_of(actions=kinds), "<noanswer>rain</noanswer> more"
    )
    assert rollout.result.state.steps[0].text == "rain"


def test_template_arguments_reject_reserved_name(untrained):
    with pytest.raises(OptionError, match="cannot set 'tokenize'"):
        framing_of(untrained, template_arguments={"tokenize": True})


def build_template(user, assistant, generation_prompt):
    """`user` and `assistant` are format strings of a message's content."""
    content = "{{ m.content }}"
    return (
        f"{{% for m in messages %}}{{% if m.role == 'assistant' %}}{assistant.format(content)}"
        f"{{% else %}}{user.format(content)}{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{generation_prompt}{{% endif %}}"
    )


def build_sentencepiece_tokenizer(template, prepend_scheme="first"):
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme)
    backend.decoder = decoders.Metaspace(prepend_scheme=prepend_scheme)
    trainer = trainers.BpeTrainer(
        special_tokens=["<unk>", "</s>", "<user>", "<bot>", "<stop>"],
        initial_alphabet=list(string.printable),
        show_progress=False,
    )
    backend.train_from_iterator([f"{SEARCH} {ANSWER} a < b"], trainer)
    backend.add_tokens(["<plain>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="</s>", chat_template=template
    )


# A user's message, an assistant's, the generation prompt, and the text that ends generation.
TEMPLATES = {
    "end token": ("<user>{}<stop>", "<bot>{}<stop>", "<bot>", "<stop>"),
    "ordinary added token": ("<user>{}<plain>", "<bot>{}<plain>", "<bot>", "<plain>"),
    "next role": ("<user>{}", "<bot>{}", "<bot>", "<user>"),
    "spaces": ("[INST] {} [/INST]", " {} </s>", "", " </s>"),
    "text marker": ("U: {}|", "A:{}[END]", "A:", "[END]"),
    "text role": ("|User: {}", "|Bot:{}", "|Bot:", "|User:"),
}


@pytest.mark.parametrize("prepend_scheme", ["first", "always"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_transcript_has_tokens_of_whole_chat(name, prepend_scheme):
    tokenizer = build_sentencepiece_tokenizer(build_template(*TEMPLATES[name][:3]), prepend_scheme)
    driver = driver_of()
    (step,) = driver.step([driver.start("c:1")], [SEARCH])
    (step,) = driver.step([step.episode], [ANSWER])
    ids, mask, _ = Framing(tokenizer).transcript(step.result.state)
    expected = tokenizer.apply_chat_template(messages(step.result.state), return_dict=False)
    assert ids == expected[: len(ids)]
    assert tokenizer.decode(list(compress(ids, mask))).replace(" ", "") == SEARCH + ANSWER


@pytest.mark.parametrize("name", TEMPLATES)
def test_generation_ends_at_template_terminator(name):
    *parts, terminator = TEMPLATES[name]
    tokenizer = build_sentencepiece_tokenizer(build_template(*parts))
    framing = Framing(tokenizer)
    # Without the space that the tokenizer prepends.
    reply = framing.encode(f"{' ' * (name == 'spaces')}hmm{terminator}{SEARCH}")[name != "spaces" :]
    rollout, contexts = scripted_turn(framing, driver_of(), reply, ANSWER)
    state = rollout.result.state
    assert [step.kind for step in state.steps] == ["invalid", "answer"]
    assert state.steps[0].action.strip() == "hmm"
    chat = messages(state)[:-1]
    chat[-2]["content"] = "hmm"
    expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    assert contexts[1] == expected
