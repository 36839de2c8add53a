"""Log-probabilities of sampled tokens, and gradients through them, on a prefix tree.

Whatever sequences share runs once, and the output layer sees only the positions that count. A
subtree too large for one pass runs its trunk first. The branches then see the trunk's keys and
values as leaves of the graph, and the gradient that gathers there goes back through the trunk last.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from convsearch_agents.lm.attention import Pack, padded
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.tree import Node

# A pass costs about as much as this many tokens, so shorter runs join their parent's trunk.
_SHORT_RUN = 48


class Scores(NamedTuple):
    """Some of the scored tokens, with their `indices` among all of them, sequence by sequence.

    Attributes:
        hidden: The model's last hidden state before each token.
    """

    indices: Tensor
    log_probs: Tensor
    hidden: Tensor


class _Target(NamedTuple):
    offset: int
    token: int
    number: int


class Scorer:
    """Scores the tokens of these sequences where their masks are true.

    Args:
        pass_tokens: The size of a micro-batch. One run of tokens is never divided.
    """

    def __init__(
        self,
        network: Network,
        sequences: Sequence[tuple[Sequence[int], Sequence[bool]]],
        pass_tokens: int,
        temperature: float = 1.0,
    ) -> None:
        self._network, self._pass_tokens, self._temperature = network, pass_tokens, temperature
        self._tree = Node()
        # The position before a token predicts it.
        counted = [[place - 1 for place, on in enumerate(mask) if on] for _, mask in sequences]
        ends = [
            self._tree.insert(ids[: places[-1] + 1] if places else ())
            for (ids, _), places in zip(sequences, counted, strict=True)
        ]
        self._targets: dict[Node, list[_Target]] = defaultdict(list)
        self.count = 0
        for (ids, _), places, end in zip(sequences, counted, ends, strict=True):
            for node in end.path():
                for place in places[
                    bisect_left(places, node.start) : bisect_left(places, node.end)
                ]:
                    target = _Target(place - node.start, ids[place + 1], self.count)
                    self._targets[node].append(target)
                    self.count += 1
        self._sizes: dict[Node, int] = {}
        for node in reversed(list(self._tree.subtree())):
            self._sizes[node] = len(node.tokens) + sum(map(self._sizes.__getitem__, _below(node)))

    def measure(self, figure: Callable[[Scores], Tensor]) -> Tensor:
        """A figure for every scored token, without gradients."""
        figures = torch.zeros(self.count, device=self._network.device)

        def record(scores: Scores) -> Tensor:
            figures[scores.indices] = figure(scores)
            return figures

        with torch.no_grad():
            self.backward(record)
        return figures

    def backward(self, loss: Callable[[Scores], Tensor]) -> None:
        """Adds to the weights' gradients that of `loss`, summed over parts of the tokens."""
        # Within one outer block, the passes share each weight's cast and keep no copy of their own.
        one_cast = torch.autocast(self._network.device.type, enabled=False)
        with self._network.sharing_prefixes(), one_cast:
            self._branches(_below(self._tree), loss)

    def _branches(self, roots: Sequence[Node], loss: Callable[[Scores], Tensor]) -> None:
        small = [root for root in roots if self._fits(root)]
        for group in self._filled_passes(small):
            self._pass([node for root in group for node in root.subtree()], loss)
        for root in roots:
            if not self._fits(root):
                self._pass(list(self._trunk(root)), loss)

    def _fits(self, root: Node) -> bool:
        return self._sizes[root] <= self._pass_tokens or not root.children

    def _filled_passes(self, roots: Sequence[Node]) -> list[list[Node]]:
        """First fit, largest first."""
        passes: list[list[Node]] = []
        for root in sorted(roots, key=self._sizes.__getitem__, reverse=True):
            for group in passes:
                if sum(self._sizes[each] for each in (root, *group)) <= self._pass_tokens:
                    group.append(root)
                    break
            else:
                passes.append([root])
        return passes

    def _trunk(self, root: Node) -> Iterator[Node]:
        waiting, room = [root], self._pass_tokens
        while waiting:
            node = waiting.pop()
            if node is root or (len(node.tokens) < min(room, _SHORT_RUN) and not self._fits(node)):
                yield node
                room -= len(node.tokens)
                waiting.extend(reversed(_below(node)))

    def _pass(self, nodes: Sequence[Node], loss: Callable[[Scores], Tensor]) -> None:
        pack = Pack(nodes, self._network.device)
        own_loss = self._forward(pack, loss)
        outputs: list[Tensor] = [] if own_loss is None else [own_loss]
        gradients: list[Tensor | None] = [None] * len(outputs)
        if branches := [
            each for node in nodes for each in _below(node) if each not in pack.offsets
        ]:
            memory = pack.memory()
            # In float32 for training, where the branches' gradients add up.
            leaf = memory.detach().float().requires_grad_() if memory.requires_grad else memory
            pack.remember(leaf)
            self._branches(branches, loss)
            for node in nodes:
                node.memory = None
            if leaf.grad is not None:
                outputs.append(memory)
                gradients.append(leaf.grad.to(memory.dtype))
        if torch.is_grad_enabled():
            torch.autograd.backward(outputs, gradients)

    def _forward(self, pack: Pack, loss: Callable[[Scores], Tensor]) -> Tensor | None:
        wanted: dict[int, int] = {}
        table = [
            (wanted.setdefault(offset + target.offset, len(wanted)), target.token, target.number)
            for node, offset in pack.offsets.items()
            for target in self._targets[node]
        ]
        output = self._network.run(pack.tokens, pack.positions, pack, padded(list(wanted), 16, 4))
        if not table:
            return None
        rows, tokens, indices = map(self._network.integers, zip(*table, strict=True))
        logits = output.logits.float()
        log_probs = (logits if self._temperature == 1 else logits / self._temperature).log_softmax(
            1
        )
        # Unlike indexing, these add up repeated rows' gradients in a fixed order.
        chosen = log_probs.flatten().index_select(0, rows * log_probs.shape[1] + tokens)
        return loss(Scores(indices, chosen, output.hidden.index_select(0, rows)))


def _below(node: Node) -> list[Node]:
    return list(node.children.values())
