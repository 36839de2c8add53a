"""A choice that the policy has to make, as features that the network scores."""

from typing import Any

import numpy as np
from msgspec import Struct

from convsearch_agents.compact.words import Floats, Ints

PAIR_SLOTS = 2**18
_NO_PAIRS = np.zeros(0, np.int64)


class Menu(Struct, frozen=True, eq=False):
    """Options with a row of features each. The policy picks one row, or a weight for every row.

    Attributes:
        head: The part of the network that scores it.
        prior: The logits of the untrained policy, which are also the reference for the KL term.
        pair_ids, pair_rows: Sparse features, such as two words that occur together, and the row
            that each belongs to.
    """

    head: str
    features: Floats
    prior: Floats
    pair_ids: Ints = _NO_PAIRS
    pair_rows: Ints = _NO_PAIRS


def pair_ids(first: Any, second: Any) -> Ints:
    """The slot of each pair of keys."""
    ids: Ints = (first * 1_000_003 + second * 7_919 >> 3) + first + second & PAIR_SLOTS - 1
    return ids
