"""The record that every form of linkage keeps of its merges."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg.cluster._dendrogram import NO_MERGE, Dendrogram


class Merges(NamedTuple):
    """Merges in the order they were made. A cluster is known by one of its points, numbered through the batch."""

    kept: Tensor  # (M,) int64, the cluster whose point goes on to stand for the union
    absorbed: Tensor  # (M,) int64, the other
    height: Tensor  # (M,)

    @staticmethod
    def joined(parts: Sequence["Merges"], like: Tensor) -> "Merges":
        """Concatenate rounds of merges, of which there may be none, with heights in the dtype of `like`."""
        nothing = like.new_empty(0, dtype=torch.int64)
        return Merges(*map(torch.cat, zip((nothing, nothing, like.new_empty(0)), *parts, strict=True)))

    def dendrogram(self, valid: Tensor) -> Dendrogram:
        """Return the trees over (B, N) points. No point is absorbed twice, so its number serves as its merge's row."""
        batch, count = valid.shape
        kept, order = self.kept.sort(stable=True)
        absorbed = self.absorbed.index_select(0, order)
        leaf = torch.arange(count, device=valid.device).repeat(batch)
        node = leaf.index_select(0, absorbed) + count

        follows = kept == kept.roll(1)  # an earlier merge of the same cluster stands just before
        follows[:1] = False
        left = torch.where(follows, node.roll(1), leaf.index_select(0, kept))
        final_node = leaf.scatter_reduce(0, kept, node * ~follows.roll(-1), "amax")
        right = final_node.index_select(0, absorbed)

        children = leaf.new_full((len(leaf), 2), NO_MERGE).index_copy_(0, absorbed, torch.stack([left, right], dim=1))
        heights = self.height.new_zeros(len(leaf)).scatter_(0, self.absorbed, self.height)
        return Dendrogram.from_merges(children.view(batch, count, 2), heights.view(batch, count), valid)
