"""Generates tokens. What contexts share is computed once, and kept for the next call."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from convsearch_agents.lm.attention import Lanes, Pack, padded
from convsearch_agents.lm.generation import Completion, Request
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.tree import Node
from convsearch_env import DataError, OptionError

# Tokens that are read in one pass, unless one run of them is longer.
_READ_TOKENS_ON_CPU, _READ_TOKENS_ON_GPU = 1024, 8192
_STEPS_PER_LAYOUT = 32


class Sampler:
    """The local `Generator`. It holds keys and values, so make a new one when weights change.

    It samples from the whole distribution, whatever the checkpoint's generation settings say.
    A temperature of 0 takes the likeliest token.
    """

    def __init__(
        self, network: Network, temperature: float = 1.0, seed: int | Sequence[int] = 0
    ) -> None:
        if not (isinstance(temperature, int | float) and 0 <= temperature < float("inf")):
            raise OptionError(f"temperature must be a number of at least 0, not {temperature!r}.")
        self._network, self._temperature = network, temperature
        self._random = np.random.default_rng(seed)
        self._tree = Node()

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        if any(len(request.context) < 2 for request in requests):
            raise OptionError("A context must have two tokens or more. Use a chat template.")
        completions = [Completion() for _ in requests]
        with torch.no_grad(), self._network.sharing_prefixes(), self._network.casting():
            # The last token is left for the first step, which needs its logits.
            self._read([request.context[:-1] for request in requests])
            live = [row for row, request in enumerate(requests) if request.limit > 0]
            while live:
                live = self._write(requests, completions, live)
        return completions

    def _read(self, contexts: Sequence[Sequence[int]]) -> None:
        self._tree.keep([self._tree.insert(context) for context in contexts])
        packs: list[list[Node]] = []
        room, on_cpu = 0, self._network.device.type == "cpu"
        for node in self._tree.subtree():
            if node.tokens and node.memory is None:
                if len(node.tokens) > room:
                    packs.append([])
                    room = _READ_TOKENS_ON_CPU if on_cpu else _READ_TOKENS_ON_GPU
                packs[-1].append(node)
                room -= len(node.tokens)
        for nodes in packs:
            pack = Pack(nodes, self._network.device)
            self._network.run(pack.tokens, pack.positions, pack, [])
            pack.remember(pack.memory())

    def _write(
        self, requests: Sequence[Request], completions: list[Completion], live: list[int]
    ) -> list[int]:
        """Writes until the lanes are full or half of them idle, and gives the rows that go on."""
        sequences = {row: [*requests[row].context, *completions[row].ids] for row in live}
        ends = {row: self._tree.insert(sequence[:-1]) for row, sequence in sequences.items()}
        order = {node: place for place, node in enumerate(self._tree.subtree())}
        seats = {row: seat for seat, row in enumerate(sorted(live, key=lambda r: order[ends[r]]))}
        lanes = Lanes([ends[row] for row in seats], _STEPS_PER_LAYOUT)
        for _ in range(_STEPS_PER_LAYOUT):
            rows = padded(live, 4, 2)
            lanes.advance([seats[row] for row in rows])
            tokens = [sequences[row][-1] for row in rows]
            positions = [len(sequences[row]) - 1 for row in rows]
            logits = self._network.run(tokens, positions, lanes, range(len(rows))).logits
            log_probs = (logits[: len(live)].float() / (self._temperature or 1)).log_softmax(1)
            if log_probs[:, 0].isnan().any():
                raise DataError(
                    "The model's output is not finite. Check its weights, or go back to the best "
                    "checkpoint and train with a lower learning rate."
                )
            chosen = self.choose(log_probs, live, len(completions[live[0]].ids))[:, None]
            going_on = []
            for row, (token,), (log_prob,) in zip(
                live, chosen.tolist(), log_probs.gather(1, chosen).tolist(), strict=True
            ):
                request, completion = requests[row], completions[row]
                sequences[row].append(token)
                completion.ids.append(token)
                completion.log_probs.append(log_prob)
                if len(completion.ids) < request.limit and not request.is_done(completion.ids):
                    going_on.append(row)
            live = going_on
            if len(live) <= len(seats) // 2:
                break
        for row, seat in seats.items():
            node, first = self._tree.insert(sequences[row][:-1]), ends[row].end
            if node.memory is None:
                written = lanes.written(seat, node.end - first)
                node.memory = written[:, :, :, node.start - first :].clone()
        return live

    def choose(self, log_probs: Tensor, rows: Sequence[int], written: int) -> Tensor:
        """The next token of these requests, which have `written` each.

        Override it to constrain or replay.
        """
        if not self._temperature:
            return log_probs.argmax(1)
        # One draw per row, where `multinomial` makes one per word of the vocabulary.
        totals = log_probs.exp().cumsum(1)
        draws = torch.from_numpy(1 - self._random.random((len(totals), 1))).to(totals)
        return torch.searchsorted(totals, draws * totals[:, -1:])[:, 0]
