"""What peft and transformers save gives the same logits here, or is refused with the reason."""

import json
import shutil
from copy import deepcopy

import pytest
import torch
from huggingface_hub import constants as hub_constants
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from convsearch_agents.lm import models
from convsearch_agents.lm.config import ModelConfig
from convsearch_agents.lm.local import LocalAgent
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.scoring import Scorer
from convsearch_env import ConvSearchError, DataError, OptionError
from lm_support import plain_scores, random_model, shake, short_run, trained, untrained_folder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
EMBEDDINGS = ["embed_tokens", "lm_head"]
# Options of LoraConfig, and what happens to the base model's embeddings before training.
ADAPTER_FORMS = {
    "plain": ({}, None),
    "dora": ({"use_dora": True, "use_rslora": True}, None),
    "output layer": ({"target_modules": ["lm_head"]}, None),
    "input layer": ({"target_modules": ["embed_tokens"]}, None),
    "modules to save": ({"modules_to_save": EMBEDDINGS}, None),
    "trainable tokens": ({"trainable_token_indices": [5, 6]}, None),
    "changed embeddings": ({}, "change"),
    "added tokens": ({}, "resize"),
    "added and trained tokens": ({"modules_to_save": EMBEDDINGS}, "resize"),
}


@pytest.fixture(autouse=True)
def _skip_validation_and_plot(monkeypatch):
    monkeypatch.setattr(
        "convsearch_agents.training.tasks.Tasks.validate", lambda *_: {"return": 0, "F1": 0}
    )
    monkeypatch.setattr("convsearch_agents.training.loop.plot_run", lambda *_: None)


@pytest.fixture
def tokenizer(tmp_path_factory):
    return AutoTokenizer.from_pretrained(untrained_folder(tmp_path_factory.getbasetemp()))


@pytest.fixture
def base(tmp_path, tokenizer):
    return save_model(tmp_path / "base", tokenizer)


def save_model(directory, tokenizer, tied=True, max_shard_size="1GB"):
    model = random_model(vocab_size=len(tokenizer), tie_word_embeddings=tied)
    model.save_pretrained(directory, max_shard_size=max_shard_size)
    tokenizer.save_pretrained(directory)
    return directory


def build_adapter(base, options=None, embeddings=None):
    model = AutoModelForCausalLM.from_pretrained(base)
    if embeddings == "resize":
        model.resize_token_embeddings(model.config.vocab_size + 8, mean_resizing=False)
    if embeddings:
        shake([model.get_input_embeddings().weight], 0.2)
    config = LoraConfig(
        task_type="CAUSAL_LM", r=2, **{"target_modules": ["q_proj"]} | (options or {})
    )
    adapter = get_peft_model(model, config).eval()
    shake(trained(adapter), 0.2)
    return adapter


def compute_logits(model):
    with torch.no_grad():
        return model(input_ids=torch.tensor([[5, 6, model.config.vocab_size - 1]])).logits


def load_logits(name):
    return compute_logits(models.load_model(str(name), torch.float32))


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def train_one_step(model, output_directory, **settings):
    settings = {"steps": 1, "turns_per_step": 1, "learning_rate": 1e-12} | settings
    return short_run("sft", output_directory, model=model, **settings).path


@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
@pytest.mark.parametrize("form", ADAPTER_FORMS)
def test_adapter_keeps_logits_when_loaded_trained_and_merged(tmp_path, tokenizer, form, tied):
    options, embeddings = ADAPTER_FORMS[form]
    adapter = build_adapter(save_model(tmp_path / "base", tokenizer, tied), options, embeddings)
    directory, expected = tmp_path / "adapter", compute_logits(adapter)
    adapter.save_pretrained(directory, save_embedding_layers=embeddings == "change" or "auto")
    if embeddings == "resize":
        tokenizer.add_tokens(["<added>"])
        tokenizer.save_pretrained(directory)

    ids, mask = [5, 6, 7, 8], [False, True, True, True]
    network = Network(models.load_model(str(directory), torch.float32))
    log_probs = Scorer(network, [(ids, mask)], 64).measure(lambda scores: scores.log_probs)
    torch.testing.assert_close(log_probs, plain_scores(adapter, ids, mask)[0], atol=1e-4, rtol=0)
    for rank in (2, 0):
        run = train_one_step(directory, tmp_path / f"run{rank}", lora_rank=rank)
        torch.testing.assert_close(load_logits(run), expected, atol=1e-3, rtol=0)
        LocalAgent(run, checkpoint="last", dtype="float32")
    merged = AutoModelForCausalLM.from_pretrained(run)
    torch.testing.assert_close(compute_logits(merged), expected, atol=1e-3, rtol=0)
    if form == "plain":
        assert merged.config.tie_word_embeddings == tied


def test_ia3_adapter_keeps_logits_when_merged(base, tmp_path):
    adapter = get_peft_model(AutoModelForCausalLM.from_pretrained(base), IA3Config())
    shake(trained(adapter), 0.2)
    adapter.save_pretrained(tmp_path / "adapter")
    run = train_one_step(tmp_path / "adapter", tmp_path / "run")
    torch.testing.assert_close(load_logits(run), compute_logits(adapter), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "transform",
    [
        lambda tensors: {f"_orig_mod.{key}": value for key, value in tensors.items()},
        lambda tensors: {
            k.replace("model.model.", "model._orig_mod."): v for k, v in tensors.items()
        },
        lambda tensors: dict(list(tensors.items())[1:]),
        lambda tensors: tensors | {"base_model.model.extra.weight": torch.ones(1)},
        lambda tensors: {key: value[:1] for key, value in tensors.items()},
    ],
    ids=["compiled adapter", "compiled base", "missing", "unexpected", "shape"],
)
def test_adapter_with_mismatched_keys_is_rejected(base, tmp_path, transform):
    build_adapter(base).save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_model.safetensors"
    save_file(transform(deepcopy(load_file(path))), path)
    with pytest.raises(DataError, match="do not fit its config or base model") as error:
        load_logits(path.parent)
    assert "\n" not in str(error.value)


def test_adapter_without_embeddings_of_added_tokens_is_rejected(tmp_path, tokenizer):
    base, directory = save_model(tmp_path / "base", tokenizer, tied=False), tmp_path / "adapter"
    adapter = build_adapter(base, {"modules_to_save": ["embed_tokens"]}, "resize")
    adapter.save_pretrained(directory, save_embedding_layers=False)
    with pytest.raises(DataError, match="lacks their input or output embeddings"):
        load_logits(directory)


def test_token_without_embedding_is_rejected(base, tokenizer):
    tokenizer.add_tokens(["<added>"])
    tokenizer.save_pretrained(base)
    framing = models.framing_for(
        str(base), models.load_model(str(base), torch.float32), ModelConfig()
    )
    assert framing.encode("Oslo")
    with pytest.raises(DataError, match="'<added>' has id"):
        framing.encode("<added>")


@pytest.mark.parametrize(
    "config",
    [
        PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
        LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[5]),
    ],
    ids=["prompt tuning", "alora"],
)
def test_sequence_dependent_adapter_is_rejected(base, tmp_path, config):
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path)
    with pytest.raises(OptionError, match=r"adds tokens of its own|aLoRA"):
        load_logits(tmp_path)


@pytest.mark.parametrize("tied", [True, False])
def test_sharded_model_keeps_logits_through_training(tmp_path, tokenizer, tied):
    base = save_model(tmp_path / "base", tokenizer, tied, max_shard_size="20KB")
    assert len(list(base.glob("*.safetensors"))) > 1
    expected = compute_logits(AutoModelForCausalLM.from_pretrained(base))
    torch.testing.assert_close(load_logits(train_one_step(base, tmp_path / "run")), expected)


def test_untied_weights_under_tied_config_stay_untied(tmp_path, tokenizer):
    base = save_model(tmp_path / "base", tokenizer, tied=False)
    update_json(base / "config.json", tie_word_embeddings=True)
    expected = compute_logits(AutoModelForCausalLM.from_pretrained(base))
    torch.testing.assert_close(load_logits(train_one_step(base, tmp_path / "run")), expected)


def test_model_with_dropped_layer_is_rejected(base):
    update_json(base / "config.json", num_hidden_layers=1)
    with pytest.raises(DataError, match=r"layers\.1\..* would be dropped"):
        load_logits(base)


def test_model_with_value_head_of_other_trainer_loads(base):
    expected, path = load_logits(base), base / "model.safetensors"
    save_file(deepcopy(load_file(path)) | {"v_head.weight": torch.ones(1)}, path, {"format": "pt"})
    assert torch.equal(load_logits(base), expected)


def test_model_with_inconsistent_generation_config_trains(base, tmp_path):
    update_json(base / "generation_config.json", temperature=0.5, eos_token_id=[0, 3])
    run = train_one_step(base, tmp_path / "run")
    assert AutoModelForCausalLM.from_pretrained(run).generation_config.eos_token_id == [0, 3]


@pytest.mark.parametrize("rank", [0, 2])
def test_run_with_overwritten_weights_is_rejected(base, tmp_path, rank):
    (path,) = train_one_step(base, tmp_path / "run", lora_rank=rank).glob("*model.safetensors")
    path.write_bytes(path.read_bytes()[:-8] + b"\x01" * 8)
    with pytest.raises(DataError, match="checksum mismatch"):
        LocalAgent(path.parent)


@pytest.mark.parametrize("change", ["to shards", "from shards", "config"])
def test_lora_run_rejects_changed_base_model(tmp_path, tokenizer, change):
    shard_sizes = ["20KB", "1GB"] if change == "from shards" else ["1GB", "20KB"]
    base = save_model(tmp_path / "base", tokenizer, max_shard_size=shard_sizes[0])
    run = train_one_step(base, tmp_path / "run", lora_rank=2)
    if change == "config":
        update_json(base / "config.json", rms_norm_eps=0.5)
    else:
        model = deepcopy(AutoModelForCausalLM.from_pretrained(base))
        shake(model.parameters(), 0.1)
        for path in base.glob("model*"):
            path.unlink()
        model.save_pretrained(base, max_shard_size=shard_sizes[1])
    with pytest.raises(DataError, match="has changed since training"):
        LocalAgent(run)
    with pytest.raises(ConvSearchError, match="has changed"):
        train_one_step(base, run, lora_rank=2, resume=True)


def test_resume_rejects_changed_chat_template(base, tmp_path):
    run = train_one_step(base, tmp_path / "run")
    with (base / "chat_template.jinja").open("a") as file:
        file.write("Well,")
    with pytest.raises(OptionError, match="the tokenizer has changed"):
        train_one_step(base, run, resume=True)


def test_hub_base_model_is_pinned_by_revision(base, tmp_path, monkeypatch):
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub/models--someone--tiny"
    (repository / "refs").mkdir(parents=True)

    def publish_commit(commit):
        snapshot = shutil.copytree(base, repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)
        return snapshot

    publish_commit("a" * 40)
    run = train_one_step("someone/tiny", tmp_path / "run", lora_rank=2)
    assert json.loads((run / "adapter_config.json").read_bytes())["revision"] == "a" * 40
    expected = load_logits(run)
    update_json(publish_commit("b" * 40) / "config.json", rms_norm_eps=0.5)
    assert not torch.allclose(load_logits("someone/tiny"), expected, atol=0.01)
    assert torch.equal(load_logits(run), expected)

    (run / "last.safetensors").unlink()
    train_one_step("someone/tiny", run, lora_rank=2, resume=True)
    assert torch.equal(load_logits(run), expected)
    merged = train_one_step(run, tmp_path / "merged")
    torch.testing.assert_close(load_logits(merged), expected, atol=1e-3, rtol=0)
