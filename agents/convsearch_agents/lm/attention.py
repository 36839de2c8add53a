"""Attention over shared prefixes, plugged into a model through transformers' own interface.

The model gets one flat row of tokens with their positions. A layout says what each token sees.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from convsearch_agents.lm.tree import TOKEN_AXIS, Node

IMPLEMENTATION = "convsearch_prefix_tree"
_LANE_WIDTHS = (1, 2, 4, 8, 16)
# Reading a key and its value costs about as much as attending to them from this many rows.
_ROWS_PER_READ = 3
# Above this, keeping a chain's scores for the backward pass takes too much memory.
_MOST_SCORES = 8_000_000
# Scores of this many tokens stay in the cache, and leave out the keys ahead of them.
_BLOCK_ROWS = 128


class Layout(Protocol):
    def attend(
        self, layer: int, queries: Tensor, memory: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """One layer's attention, with the shape of `queries`.

        Args:
            queries: By head of keys, token, query head that shares those keys, and feature.
            memory: The tokens' own keys and values, by key or value, head, token and feature.
        """
        ...


def rounded(size: int, smallest_step: int, steps_per_doubling: int = 8) -> int:
    """The next larger size from a short list.

    A CPU compiles its bfloat16 kernels anew for each shape, which costs more than the padding.

    >>> [rounded(size, 16) for size in (0, 5, 16, 100, 1000)]
    [0, 16, 16, 112, 1024]
    """
    step = max(smallest_step, (1 << size.bit_length()) // (2 * steps_per_doubling))
    return -(-size // step) * step


def padded(values: Sequence[int], smallest_step: int, steps_per_doubling: int = 8) -> list[int]:
    """With the last value repeated up to a rounded length."""
    return _filled(values, rounded(len(values), smallest_step, steps_per_doubling))


def _filled(values: Sequence[int], length: int) -> list[int]:
    return [*values, *[*values[-1:]] * (length - len(values))]


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    # Query heads that share keys count as more tokens, so no kernel has to repeat the keys.
    queries = query.to(value.dtype).reshape(key.shape[1], -1, *query.shape[2:]).transpose(1, 2)
    memory = torch.cat([key.to(value.dtype), value])
    layer: Any = module.layer_idx
    output = layout.attend(layer, queries, memory, scaling, sliding_window)
    return output.transpose(0, 1).flatten(1, 2)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)


def _mask(distances: Tensor, window: int | None, queries: Tensor) -> Tensor:
    """What attention adds to its scores, from how far each key lies behind each token."""
    hidden = (distances < 0) if window is None else (distances < 0) | (distances >= window)
    mask = queries.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(queries.dtype).min)
    return mask.repeat_interleave(queries.shape[2], dim=-2)


def _plain_is_faster(tensor: Tensor) -> bool:
    """By over twice, since the fused kernel does not use a CPU's bfloat16 as well."""
    return tensor.is_cpu and tensor.dtype == torch.bfloat16


def _plain_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, *, scale: float | None
) -> Tensor:
    queries = queries * (queries.shape[-1] ** -0.5 if scale is None else scale)
    return (queries @ keys.mT).add_(mask).softmax(-1) @ values


class _Batch:
    """Chains of nodes that one call attends for, padded to one shape.

    A chain is given as the slots of all the keys on its path, and the position where it starts.
    """

    def __init__(self, chains: Sequence[tuple[list[int], int]], rows: int, device: torch.device):
        self.size, self.rows = len(chains), rows
        self.keys = rounded(max(len(slots) for slots, _ in chains), 64, 4)
        self.asking = [each for slots, start in chains for each in _filled(slots[start:], rows)]
        self.seen = [each for slots, _ in chains for each in _filled(slots, self.keys)]
        self._latest_start = max(start for _, start in chains)
        starts = torch.tensor([start for _, start in chains], device=device)
        self._places = starts[:, None, None, None] + torch.arange(rows, device=device)[:, None]
        self._masks: dict[int | None, Tensor] = {}

    def attend(
        self, queries: Tensor, memory: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if window not in self._masks:
            distances = self._places - torch.arange(self.keys, device=queries.device)
            self._masks[window] = _mask(distances, window, queries)
        mask, (heads, _, sharing, features) = self._masks[window], queries.shape
        queries = queries.reshape(heads, self.size, -1, features).transpose(0, 1)
        keys, values = memory.unflatten(2, (self.size, -1)).transpose(1, 2).unbind()
        small = heads * mask[0].numel() <= _MOST_SCORES
        if small and _plain_is_faster(queries):
            step, parts = _BLOCK_ROWS * sharing, []
            blocks = zip(queries.split(step, 2), mask.split(step, 2), strict=True)
            for number, (block, hidden) in enumerate(blocks, 1):
                reach = rounded(self._latest_start + number * _BLOCK_ROWS, 64, 4)
                seen = keys[:, :, :reach], values[:, :, :reach]
                parts.append(_plain_attention(block, *seen, hidden[..., :reach], scale=scale))
            output = torch.cat(parts, 2)
        else:
            output = scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
        return output.transpose(0, 1).reshape(heads, -1, sharing, features)


def _memory_of(nodes: Sequence[Node]) -> Tensor:
    return torch.cat([node.memory for node in nodes if node.memory is not None], TOKEN_AXIS)


class Pack:
    """Nodes that run through the model together, as one row.

    They come depth first. An ancestor that is not among them must have its memory.

    Attributes:
        offsets: Where each node's tokens begin in the row.
    """

    def __init__(self, nodes: Sequence[Node], device: torch.device) -> None:
        self.tokens = padded([token for node in nodes for token in node.tokens], 16)
        self.positions = padded([at for node in nodes for at in range(node.start, node.end)], 16)
        self.offsets: dict[Node, int] = {}
        chains: list[list[Node]] = []
        size = 0
        for node in nodes:
            self.offsets[node], size = size, size + len(node.tokens)
            if chains and chains[-1][-1] is node.parent:
                chains[-1].append(node)
            else:
                chains.append([node])
        # The keys of a layer are the row's own, and then those of its ancestors.
        slots, size = dict(self.offsets), len(self.tokens)
        alike: dict[tuple[int, int], list[tuple[list[int], int]]] = defaultdict(list)
        for chain in chains:
            keys: list[int] = []
            for node in chain[-1].path():
                if node not in slots:
                    slots[node], size = size, size + len(node.tokens)
                keys += range(slots[node], slots[node] + len(node.tokens))
            rows = len(keys) - chain[0].start
            # A CPU pays for padding, and a GPU for each call.
            on_cpu = rounded(rows, 32, 4), rounded(len(keys), 64, 4)
            shape = on_cpu if device.type == "cpu" else (rounded(rows, 32, 1), 0)
            alike[shape].append((keys, chain[0].start))
        self._batches = [_Batch(each, rows, device) for (rows, _), each in alike.items()]
        asking = [slot for batch in self._batches for slot in batch.asking]
        seen = [slot for batch in self._batches for slot in batch.seen]
        # A slot's first place among those that ask is its own, and later ones are padding.
        answers = padded(np.unique(asking, return_index=True)[1].tolist(), 16)
        self._asking, self._seen, self._answers = (
            torch.as_tensor(np.array(each), device=device) for each in (asking, seen, answers)
        )
        ancestors = list(slots)[len(nodes) :]
        self._inherited = _memory_of(ancestors).unbind() if ancestors else None
        self._own: dict[int, Tensor] = {}

    def attend(
        self, layer: int, queries: Tensor, memory: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        # Gradient checkpointing calls this again, with tensors that are not part of the graph.
        self._own.setdefault(layer, memory)
        if self._inherited:
            memory = torch.cat([memory, self._inherited[layer].to(memory.dtype)], dim=2)
        batches = self._batches
        parts = zip(
            batches,
            queries.index_select(1, self._asking).split([len(each.asking) for each in batches], 1),
            memory.index_select(2, self._seen).split([len(each.seen) for each in batches], 2),
            strict=True,
        )
        outputs = [batch.attend(asking, seen, scale, window) for batch, asking, seen in parts]
        return torch.cat(outputs, dim=1).index_select(1, self._answers)

    def memory(self) -> Tensor:
        """The keys and values of the whole row, after the model has run."""
        return torch.stack([self._own[layer] for layer in range(len(self._own))])

    def remember(self, memory: Tensor) -> None:
        for node, offset in self.offsets.items():
            node.memory = memory.narrow(TOKEN_AXIS, offset, len(node.tokens))


class Lanes:
    """Room for sequences to grow by `steps` tokens each, one token at a time.

    Neighbours in the tree share a lane, which holds their common prefixes once. One attention
    call serves all lanes. `ends` are the nodes that the sequences have reached, depth first.
    """

    def __init__(self, ends: Sequence[Node], steps: int) -> None:
        paths = [end.path() for end in ends]
        divisions = {width: _divide(paths, width) for width in _LANE_WIDTHS}
        width = min(divisions, key=lambda each: _cost(divisions[each], each, steps))
        lanes, self._width = divisions[width], width
        self._used = self._prefix = max(map(_size, lanes))
        capacity = rounded(self._prefix + steps * width, 64, 1024)
        sample = _memory_of(paths[0][:1])
        layers, _, heads, _, features = sample.shape
        self._memory = sample.new_zeros(layers, 2, len(lanes), heads, capacity, features)
        # The position that each row sees in each slot of its lane, or one too far ahead to see.
        positions = np.full((len(lanes), width, capacity), 2**30, dtype=np.int32)
        for number, lane in enumerate(lanes):
            self._memory[:, :, number, :, : _size(lane)] = _memory_of(lane)
            slots, size = {}, 0
            for node in lane:
                slots[node], size = size, size + len(node.tokens)
            for seat, path in enumerate(paths[number * width : (number + 1) * width]):
                seen, end = positions[number, seat], path[-1].end
                for node in path:
                    seen[slots[node] :][: len(node.tokens)] = np.arange(node.start, node.end)
                seen[self._prefix + seat :: width][:steps] = np.arange(end, end + steps)
        self._positions = torch.from_numpy(positions).to(sample.device)

    def advance(self, rows: Sequence[int]) -> None:
        """Prepares the next token of these sequences, by their index in `ends`."""
        chosen = torch.tensor(rows, device=self._positions.device)
        self._lane, self._seat = chosen // self._width, chosen % self._width
        self._slot = self._used + self._seat
        self._used += self._width
        newest = self._positions[:, :, self._used - self._width : self._used].diagonal(0, 1, 2)
        # Plain attention would copy a part of the memory, so it takes the empty slots as well.
        reach = None if _plain_is_faster(self._memory) else rounded(self._used, 64, 1024)
        positions = self._positions[:, :, :reach]
        self._distances = (newest[:, :, None] - positions)[:, None]
        self._masks: dict[int | None, Tensor] = {}

    def attend(
        self, layer: int, queries: Tensor, memory: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if window not in self._masks:
            self._masks[window] = _mask(self._distances, window, queries)
        stored = self._memory[layer]
        stored[:, self._lane, :, self._slot] = memory.permute(2, 0, 1, 3)
        keys, values = stored[:, :, :, : self._distances.shape[-1]].unbind()
        seated = queries.new_zeros(len(keys), len(queries), self._width, *queries.shape[2:])
        seated[self._lane, :, self._seat] = queries.transpose(0, 1)
        kernel = _plain_attention if _plain_is_faster(keys) else scaled_dot_product_attention
        output = kernel(seated.flatten(2, 3), keys, values, self._masks[window], scale=scale)
        return output.reshape(seated.shape)[self._lane, :, self._seat].transpose(0, 1)

    def written(self, row: int, steps: int) -> Tensor:
        """The memory of the first `steps` tokens that a sequence has gained."""
        lane, seat = divmod(row, self._width)
        return self._memory[:, :, lane, :, self._prefix + seat :: self._width][:, :, :, :steps]


def _divide(paths: Sequence[list[Node]], width: int) -> list[list[Node]]:
    return [
        list(dict.fromkeys(node for path in paths[first : first + width] for node in path))
        for first in range(0, len(paths), width)
    ]


def _size(lane: Sequence[Node]) -> int:
    return sum(len(node.tokens) for node in lane)


def _cost(lanes: Sequence[Sequence[Node]], width: int, steps: int) -> int:
    return len(lanes) * (max(map(_size, lanes)) + steps * width // 2) * (_ROWS_PER_READ + width)
