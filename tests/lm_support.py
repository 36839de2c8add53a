"""Tiny language models, scripted rollouts and the plain computation, for the trainer's tests."""

import json
import random
from functools import cache

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from convsearch_agents.lm.framing import Framing
from convsearch_agents.lm.generation import Completion
from convsearch_agents.lm.rollouts import Rollout, roll_out
from convsearch_agents.lm.small import make_small_model
from convsearch_agents.lm.train import train
from convsearch_env import Action, Driver
from env_support import CAPITAL, CONVERSATIONS, CUSTOM, PASSAGES, WordRetriever
from training_support import conversations, own_environment, passages

PROMPT = "Reply."
SEARCH, ANSWER = "<search>capital</search>", "<answer>Oslo</answer>"
SHORT = {
    "steps": 2,
    "turns_per_step": 3,
    "dtype": "float32",
    "learning_rate": 0.001,
    "warmup_steps": 0,
    "action_tokens": 16,
    "max_history": 1,
    "passage_characters": 40,
}
SHORT_ENVIRONMENT = {"prompt": PROMPT, "top_k": 1, "max_searches": 1}
_SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    # Large weights make attention sharp, so that a wrong key shows.
    "initializer_range": 0.3,
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
}


def random_model(kind="llama", **settings):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **_SIZES | settings)).eval()


@cache
def untrained_folder(base):
    """`base` is pytest's folder for all tests, which share the model."""
    texts = [json.dumps(each) for each in (*conversations(), *passages(), CONVERSATIONS, PASSAGES)]
    make_small_model(base / "untrained", texts, vocabulary=700, layers=1, width=32)
    return base / "untrained"


class TerseTeacher:
    """Mostly searches and then answers, with one word each, which a tiny model soon picks up."""

    def act(self, states):
        return [self._action(state) for state in states]

    def _action(self, state):
        draw = random.Random(f"{state.turn_id} {len(state.steps)}")
        if draw.random() < 0.15:
            return Action.noanswer()
        if state.steps:
            return Action.answer(draw.choice(["in", "to"]))
        return Action.search(draw.choice(["What", "Who"]))


@cache
def warm_folder(base):
    """A supervised run whose model writes tags, so that its rollouts earn unequal rewards."""
    settings = {"steps": 100, "learning_rate": 0.01, "validate_every": 100}
    settings |= {"teacher": "lm_support:TerseTeacher", "model": untrained_folder(base)}
    return short_run("sft", base / "warm", **settings).path


def short_run(recipe, out, *, resume=False, environment=None, **settings):
    own = own_environment(out.parent, **SHORT_ENVIRONMENT | (environment or {}))
    return train(recipe, [own], out, SHORT | settings, resume=resume)


def driver_of(*turns, **arguments):
    """One conversation "c" of these turns."""
    dataset = [{"id": "c", "turns": list(turns or [CAPITAL])}]
    defaults = {"retriever": WordRetriever(), "prompt": PROMPT, "episode": "turn"}
    return Driver.make(CUSTOM, dataset=dataset, **defaults | arguments)


def framing_of(folder, template=None, **limits):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = template or tokenizer.chat_template
    return Framing(tokenizer, **limits)


class Scripted:
    """A generator that is given, for each call, the text or ids for each request."""

    def __init__(self, framing, *calls):
        self._framing, self._calls, self.contexts = framing, iter(calls), []

    def generate(self, requests):
        self.contexts += [list(request.context) for request in requests]
        scripts = next(self._calls) if requests else []
        return [self._write(*pair) for pair in zip(requests, scripts, strict=True)]

    def _write(self, request, script):
        ids = []
        for token in self._framing.encode(script) if isinstance(script, str) else script:
            ids.append(token)
            if len(ids) == request.limit or request.is_done(ids):
                break
        return Completion(ids, [-1.0] * len(ids))


def scripted_turn(framing, driver, *actions):
    """The rollout of the last turn, and the context of each action."""
    generator = Scripted(framing, *([action] for action in actions))
    (rollout,) = roll_out(generator, framing, [(driver, driver.episode_ids[-1])])
    return rollout, generator.contexts


def three_five_two(framing, rollouts=1):
    """A search of 3 tokens, 5 retrieved tokens, and 2 tokens of which the last ends the text."""
    letter, end = framing.tokenizer.convert_tokens_to_ids("a"), framing.tokenizer.eos_token_id
    assert framing.tokenizer.pad_token_id == end
    search = [*framing.encode("<search>"), letter, *framing.encode("</search>")]
    # After the second action, which is invalid, the context is full.
    retrieved = [end, letter, letter, letter, end]
    framing.observation = lambda state, ids: retrieved if len(state.steps) == 1 else None
    return Scripted(framing, [search] * rollouts, [[letter, end]] * rollouts)


def rollout_of(pieces, rewards):
    """From the ids of the opening, an action, an observation, an action, and so on."""
    ids, mask, spans = [], [], []
    for number, piece in enumerate(pieces):
        if number % 2:
            spans.append((len(ids), len(ids) + len(piece)))
        ids, mask = ids + piece, mask + [number % 2 == 1] * len(piece)
    return Rollout(ids, mask, [0.0] * len(ids), spans, rewards, False, None)


def plain_scores(model, ids, mask, temperature=1.0):
    """The masked tokens' log-probabilities and the hidden states before them, by transformers."""
    tokens, counted = torch.tensor(ids), torch.tensor(mask[1:])
    output = model(tokens[None], output_hidden_states=True, use_cache=False)
    log_probs = (output.logits[0, :-1] / temperature).log_softmax(1).gather(1, tokens[1:, None])
    return log_probs[counted, 0], output.hidden_states[-1][0, :-1][counted]


def trained(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


def shake(weights, size):
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in weights:
            weight += size * torch.randn(weight.shape, generator=generator)


def recorded_steps(updater):
    """Fills with the weights and their gradient, just before each of the optimiser's steps."""
    steps = []

    def record(optimiser, *_):
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        steps.append((flat(weights), flat(weight.grad for weight in weights)))

    updater.optimiser.register_step_pre_hook(record)
    return steps


def relative_error(got, expected):
    assert expected.norm() > 0
    return ((got - expected).norm() / expected.norm()).item()
