"""On each device and in each precision, the trainer gives what the plain computation gives."""

import pytest
import torch
from peft import get_peft_model

from convsearch_agents.lm.config import SFTConfig
from convsearch_agents.lm.generation import Request
from convsearch_agents.lm.models import lora_settings
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.sampling import Sampler
from convsearch_agents.lm.update import Updater
from lm_support import (
    flat,
    plain_scores,
    random_model,
    recorded_steps,
    relative_error,
    shake,
    trained,
)

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = [
    pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]),
    pytest.mark.parametrize(
        ("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.06)]
    ),
]


def branching_sequences():
    """Each has a trunk, one of three branches, and an end of its own, which is scored."""
    generator = torch.Generator().manual_seed(0)
    trunk, *parts = (
        torch.randint(50, [size], generator=generator).tolist()
        for size in (150, 3, 40, 200, 1, 2, 9, 30, 70, 5)
    )
    contexts = [trunk + parts[number % 3] for number in range(6)]
    return [
        (context + end, [False] * len(context) + [True] * len(end))
        for context, end in zip(contexts, parts[3:], strict=True)
    ]


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize(("tokens", "checkpointing"), [(100, True), (9999, False)])
def test_the_gradient_is_the_plain_one(device, dtype, tolerance, lora, tokens, checkpointing):
    model, sequences = random_model("qwen2", initializer_range=0.1), branching_sequences()
    if lora:
        model = get_peft_model(model, lora_settings(2)).eval()
        shake(trained(model), 0.1)
    loss = -torch.cat([plain_scores(model, *each)[0] for each in sequences]).mean()
    expected = flat(torch.autograd.grad(loss, trained(model)))
    config = SFTConfig(
        max_gradient_norm=1e9, micro_batch_tokens=tokens, gradient_checkpointing=checkpointing
    )
    updater = Updater(Network(model.to(device), dtype), config)
    steps = recorded_steps(updater)
    assert updater.imitate(sequences, 1)["loss"] == pytest.approx(loss.item(), abs=tolerance)
    assert relative_error(steps[0][1].cpu(), expected) < tolerance


def test_sampled_log_probabilities_are_the_plain_ones(device, dtype, tolerance):
    model = random_model("mistral", initializer_range=0.1, sliding_window=100)
    contexts = [ids for ids, _ in branching_sequences()]
    requests = [Request(context, 40, lambda ids: False) for context in contexts]
    completions = Sampler(Network(model.to(device), dtype)).generate(requests)
    for context, each in zip(contexts, completions, strict=True):
        mask = [False] * len(context) + [True] * 40
        expected, _ = plain_scores(model.cpu(), context + each.ids, mask)
        assert (expected - torch.tensor(each.log_probs)).abs().max() < tolerance
