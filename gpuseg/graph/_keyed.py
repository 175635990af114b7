"""The two forms of graph that Borůvka rounds run on. Nodes are int32, and edges carry `ops.graph.keys`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuseg.ops.graph import edges, grid, keys


@dataclass(frozen=True)
class EdgeList:
    """Edges without loops, whose keys have their own rows as positions."""

    u: Tensor  # (E,)
    v: Tensor  # (E,)
    key: Tensor  # (E,)
    num_nodes: int

    @staticmethod
    def unweighted(u: Tensor, v: Tensor, num_nodes: int) -> "EdgeList":
        """Return edges of weight 0, which their positions alone put in order."""
        return EdgeList(u, v, torch.arange(len(u), device=u.device).add_(keys.LIGHTEST), num_nodes)

    def weighted(self, weight: Tensor) -> "EdgeList":
        return EdgeList(self.u, self.v, keys.pack(weight.float()), self.num_nodes)

    @property
    def num_edges(self) -> int:
        return len(self.key)

    def lightest(self, label: Tensor | None, count: int) -> Tensor:
        return edges.lightest(self.u, self.v, self.key, label, count)

    def picks(self, best: Tensor, label: Tensor | None) -> tuple[Tensor, Tensor]:
        return edges.picks(best, self.u, self.v, label)

    def shortened(self, label: Tensor) -> "EdgeList":
        """Return a list that serves `lightest` alone, for this `label` or a coarser one, at less cost."""
        u, v, key = edges.shortened(self.u, self.v, self.key, label)
        return EdgeList(u, v, key, self.num_nodes)

    def contract(self, label: Tensor, count: int) -> "EdgeList":
        """Merge nodes by `label`, below `count`. Label 0 deletes a node's edges."""
        return EdgeList(*edges.contract(self.u, self.v, self.key, label), count)

    def select(self, keep: Tensor) -> "EdgeList":
        return EdgeList(*edges.compact(keep, self.u, self.v, self.key), self.num_nodes)

    def thinned(self) -> "EdgeList":
        """Drop most edges that a lighter one parallels: by their turn the two ends have merged or never will."""
        if self.num_edges <= 4 * self.num_nodes:
            return self
        slots = 1 << min(self.num_edges, 8 * self.num_nodes, 2**30).bit_length()
        return EdgeList(*edges.without_most_parallel(self.u, self.v, self.key, slots), self.num_nodes)


@dataclass(frozen=True)
class PixelGraph:
    """The pixels of a batch as one graph, as `ops.graph.grid` lays it out."""

    key: Tensor  # (directions, N)
    steps: tuple[int, ...]

    @property
    def num_nodes(self) -> int:
        return self.key.shape[1]

    def lightest(self, label: Tensor | None, count: int) -> Tensor:
        return grid.lightest(self.key, self.steps, label, count)

    def picks(self, best: Tensor, label: Tensor | None) -> tuple[Tensor, Tensor]:
        return grid.picks(best, self.steps, label)

    def shortened(self, label: Tensor) -> "PixelGraph":
        return self

    def contract(self, label: Tensor, count: int) -> EdgeList:
        """Merge pixels by `label`, from 1 to `count` - 1."""
        return EdgeList(*grid.contract(self.key, self.steps, label), count)
