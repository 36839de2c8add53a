"""A prefix tree of token sequences, in which whatever they share stands once."""

from collections.abc import Collection, Iterator, Sequence

from torch import Tensor

# The dimensions of `Node.memory` are: layer, key or value, head, token, feature.
TOKEN_AXIS = 3


class Node:
    """A run of tokens that every sequence through it shares. A new `Node()` is an empty tree.

    >>> tree = Node()
    >>> ends = [tree.insert(each) for each in ([1, 2, 3], [1, 2, 4, 5], [1, 2, 3])]
    >>> [node.tokens for node in tree.subtree()]
    [(), (1, 2), (3,), (4, 5)]

    Attributes:
        start: The position of its first token.
        memory: Its tokens' keys and values, once they are computed.
    """

    __slots__ = ("children", "memory", "parent", "start", "tokens")

    def __init__(self, tokens: tuple[int, ...] = (), parent: Node | None = None) -> None:
        self.tokens, self.parent = tokens, parent
        self.start: int = parent.end if parent else 0
        self.children: dict[int, Node] = {}
        self.memory: Tensor | None = None
        if parent:
            parent.children[tokens[0]] = self

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    def insert(self, sequence: Sequence[int]) -> Node:
        """Adds a sequence to the root. The node that it ends with stays its end ever after."""
        tokens, node = tuple(sequence), self
        while node.end < len(tokens):
            child = node.children.get(tokens[node.end])
            if child is None:
                return Node(tokens[node.end :], node)
            part = tokens[child.start : child.end]
            node = child if part == child.tokens else child._split(_shared(part, child.tokens))
        return node

    def _split(self, length: int) -> Node:
        """Gives the first `length` tokens to a new parent."""
        upper = Node(self.tokens[:length], self.parent)
        self.tokens, self.parent, self.start = self.tokens[length:], upper, upper.end
        upper.children[self.tokens[0]] = self
        if self.memory is not None:
            sizes = [length, len(self.tokens)]
            upper.memory, self.memory = self.memory.split_with_sizes(sizes, TOKEN_AXIS)
        return upper

    def path(self) -> list[Node]:
        """From the root, which is left out, down to this node."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def subtree(self) -> Iterator[Node]:
        """Depth first, so that a node comes right before all that descend from it."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting.extend(reversed(node.children.values()))

    def keep(self, ends: Collection[Node]) -> None:
        """Forgets all that does not lead to one of `ends`."""
        needed = {node for end in ends for node in end.path()}
        for node in list(self.subtree()):
            node.children = {key: each for key, each in node.children.items() if each in needed}


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the common start, where `first` is no longer than `second`."""
    return next((place for place, token in enumerate(first) if token != second[place]), len(first))
