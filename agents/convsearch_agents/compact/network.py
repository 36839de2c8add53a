"""The network: a small perceptron per kind of menu, and one weight per pair of words."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from convsearch_agents.compact import queries, replies
from convsearch_agents.compact.menu import PAIR_SLOTS, Menu

# The features and the outputs of each head.
_HEADS = {
    "query": (queries.FEATURES, len(queries.WEIGHTS)),
    "move": (replies.MOVE_FEATURES, 1 + len(replies.OTHER_MOVES)),
    "start": (replies.START_FEATURES, 1),
    "end": (replies.END_FEATURES, 1),
    "form": (replies.FORM_FEATURES, 1),
}


class Menus:
    """Menus of one head as tensors. Each row of `prior` is one distribution.

    Attributes:
        first_rows: The first such row of each menu, and then their number.
    """

    def __init__(self, menus: Sequence[Menu]) -> None:
        self.head = menus[0].head
        sizes = np.array([len(menu.features) for menu in menus])
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        self.features = torch.from_numpy(np.concatenate([menu.features for menu in menus]))
        prior = torch.from_numpy(np.concatenate([menu.prior for menu in menus]))
        self.pair_ids = torch.from_numpy(np.concatenate([menu.pair_ids for menu in menus]))
        pair_rows = np.concatenate([menu.pair_rows for menu in menus])
        pair_rows += np.repeat(offsets[:-1], [len(menu.pair_rows) for menu in menus])
        self.pair_rows = torch.from_numpy(pair_rows)
        self.filled: Tensor | None = None
        if prior.ndim == 2:
            self.prior, self.first_rows = prior, offsets
        else:
            self.filled = torch.from_numpy(np.arange(sizes.max()) < sizes[:, None])
            self.prior = torch.full(self.filled.shape, replies.UNAVAILABLE)
            self.prior.masked_scatter_(self.filled, prior)
            self.first_rows = np.arange(len(menus) + 1)


class Perceptron(nn.Module):
    """Two hidden layers beside a linear path. It starts at 0, so the policy starts at its prior."""

    def __init__(self, features: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.last = (
            nn.Linear(features, outputs),
            nn.Linear(hidden, outputs, bias=False),
        )
        self.hidden = nn.Sequential(
            nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        for parameter in (*self.linear.parameters(), self.last.weight):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.linear(features) + self.last(self.hidden(features))
        return scores


class Network(nn.Module):
    """Gives log-probabilities for menus. `value` is PPO's critic, which GRPO leaves untouched."""

    def __init__(self, hidden: int, seed: int) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.heads = nn.ModuleDict(
                {name: Perceptron(size, hidden, count) for name, (size, count) in _HEADS.items()}
            )
            self.value = Perceptron(replies.MOVE_FEATURES, hidden, 2)
        self.pairs = nn.Parameter(torch.zeros(PAIR_SLOTS))

    def forward(self, menus: Menus) -> Tensor:
        scores = self.heads[menus.head](menus.features)
        if menus.head == "move":
            # With an output of its own, a move can respond to the situation that all rows share.
            marks = menus.features[:, replies.MOVE_MARKS]
            marks = torch.cat([1 - marks.sum(1, keepdim=True), marks], dim=1)
            scores = (scores * marks).sum(1, keepdim=True)
        if menus.filled is not None:
            pairs = self.pairs.index_select(0, menus.pair_ids)
            scores = scores[:, 0].index_add(0, menus.pair_rows, pairs)
            scores = torch.zeros_like(menus.prior).masked_scatter(menus.filled, scores)
        return torch.log_softmax(menus.prior + scores, dim=1)
