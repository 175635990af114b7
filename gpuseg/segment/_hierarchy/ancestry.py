"""Questions about the nodes of dendrograms, each answered in about log2(leaves) steps, however deep the trees are."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg.cluster import Dendrogram
from gpuseg.cluster.internal import parent_rows


class Ancestry:
    """The nodes of a batch of dendrograms over N > 0 leaves. Node i of item b is b * width + i; width is 2N - 1."""

    def __init__(self, tree: Dendrogram) -> None:
        batch, count = tree.valid.shape
        self.width = 2 * count - 1
        node = torch.arange(batch * self.width, device=tree.valid.device).view(batch, self.width)
        self.parent = (parent_rows(tree.children, self.width) + node[:, :1] + count).maximum(node).flatten()
        self.is_root = self.parent == node.flatten()  # a root is its own parent
        self.height = pad(tree.heights, (count, 0)).flatten()  # 0 for leaves
        self._size = pad(tree.sizes, (count, 0), value=1).flatten()
        self._jumps = [self.parent]  # to the ancestors 1, 2, 4, ... generations up
        for _ in range(count.bit_length() - 1):
            self._jumps.append(self._jumps[-1].index_select(0, self._jumps[-1]))

    def greatest_below(self, values: Tensor) -> Tensor:
        """Return the maximum of (nodes, K) values over each node's subtree."""
        for jump in self._jumps:
            values = values.scatter_reduce(0, jump[:, None].expand_as(values), values, "amax")
        return values

    def inherited(self, marks: Tensor) -> Tensor:
        """Return (nodes, K) bool marks, each also set all over its node's subtree."""
        for jump in self._jumps:
            marks = marks | marks.index_select(0, jump)
        return marks

    def lowest_common(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the node at which each two different leaves of one tree meet."""
        start = self._starts()
        end, goal = start + self._size, start.index_select(0, b)
        for jump in reversed(self._jumps):  # climb as far as possible without coming to contain b
            above = jump.index_select(0, a)
            contains = (start.index_select(0, above) <= goal) & (goal < end.index_select(0, above))
            a = torch.where(contains, a, above)
        return self.parent.index_select(0, a)

    def _starts(self) -> Tensor:
        """Lay out each tree's leaves so that every node's are side by side, and return where those begin."""
        node = torch.arange(len(self.parent), device=self.parent.device)
        first_child = node.scatter_reduce(0, self.parent, node, "amin").index_select(0, self.parent)
        start = self._size.index_select(0, first_child) * ((first_child != node) & ~self.is_root)  # in the parent
        for jump in self._jumps:
            start = start + start.index_select(0, jump)
        return start
