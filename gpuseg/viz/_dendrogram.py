"""Plots of dendrograms, with matplotlib."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gpuseg._core.parameters import check_integer
from gpuseg.cluster import Dendrogram
from gpuseg.ops.graph import pointers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ABOVE_THE_CUT = "0.15"  # darker than the grey of matplotlib's cycle
MOST_LABELS = 100  # more would overlap


def dendrogram(
    tree: Dendrogram,
    n_clusters: int | None = None,
    *,
    distance: float | None = None,
    names: Sequence[object] | None = None,
    item: int | None = None,
    max_merges: int = 60,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the top of a dendrogram, and return the matplotlib axes. Needs the `plot` extra.

    Args:
        n_clusters, distance: colour the clusters of this cut. With neither, each tree of a forest has a colour.
            Label i of `tree.cut` gets matplotlib's colour `f"C{i}"`.
        names: one for each point, in place of its number.
        item: which dendrogram of a batch.
        max_merges: only so many of the highest are drawn. A leaf that stands for n points reads "(n)".
        ax: where to draw; by default in a new figure.

    >>> from gpuseg.cluster import linkage
    >>> ax = dendrogram(linkage(torch.tensor([[0.0], [5], [1]])), 2, names="abc")
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['b', 'a', 'c']
    """
    try:
        from matplotlib import pyplot
        from matplotlib.collections import LineCollection
    except ImportError as error:
        raise ImportError("viz.dendrogram needs matplotlib; install it with: pip install 'gpuseg[plot]'") from error
    tree = _one_tree(tree, item)
    count, merges = len(tree.valid), int(tree.sizes.count_nonzero())
    if names is not None and len(names) != count:
        raise ValueError(f"names must have {count} entries, one for each point, got {len(names)}")
    rows = slice(max(merges - check_integer("max_merges", max_merges, minimum=1), 0), merges)
    labels = tree.cut(1 if n_clusters is None and distance is None else n_clusters, distance=distance)

    children = dict(enumerate(tree.children[rows].tolist(), start=count + rows.start))
    roots, hidden = _roots(tree, children, max_merges)
    leaves, label = _leaves(roots, children), _node_labels(tree, labels)
    color = {node: ABOVE_THE_CUT if label[node] < 0 else f"C{label[node]}" for node in (*leaves, *children)}
    top = {leaf: (float(place), 0.0) for place, leaf in enumerate(leaves)}
    lines, colors = [], []
    for (node, pair), height in zip(children.items(), tree.heights[rows].tolist(), strict=True):
        top[node] = (top[pair[0]][0] + top[pair[1]][0]) / 2, height
        lines += [[top[child], (top[child][0], height), top[node]] for child in pair]
        colors += [color[child] for child in pair]

    if ax is None:
        _, ax = pyplot.subplots(figsize=(9, 4.5), layout="constrained")
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.3))
    ax.scatter(range(len(leaves)), [0] * len(leaves), s=9, color=[color[leaf] for leaf in leaves], clip_on=False)
    highest = max((height for _, height in top.values()), default=0)
    ax.set(xlim=(-1, len(leaves)), ylim=(0, 1.05 * highest or 1), ylabel="Distance", xticks=[])
    if len(leaves) <= MOST_LABELS:
        texts = [_text(leaf, tree, names) for leaf in leaves]
        ax.set_xticks(range(len(leaves)), texts, rotation=90, fontsize=7, parse_math=False)
    if hidden:
        ax.set_xlabel(f"{hidden:,} lower trees are not shown")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _one_tree(tree: Dendrogram, item: int | None) -> Dendrogram:
    if not isinstance(tree, Dendrogram):
        raise TypeError(f"tree must be a Dendrogram, got {type(tree).__name__}; pass what cluster.linkage returns")
    if (item is None) != (tree.valid.ndim == 1):
        got = f"a batch of {len(tree.valid)} and no item" if item is None else f"one dendrogram and item={item!r}"
        raise ValueError(f"item= chooses from a batch, which needs it; got {got}")
    if item is not None:
        tree = tree._item(check_integer("item", item, minimum=0, maximum=len(tree.valid) - 1))
    return Dendrogram(*(field.cpu() for field in tree))


def _roots(tree: Dendrogram, drawn: dict[int, list[int]], most_bare: int) -> tuple[list[int], int]:
    """Return the roots to draw, and how many are left out: those with no merge drawn, if there are too many."""
    is_root = torch.cat([tree.valid, tree.sizes > 0]).index_fill_(0, tree.children[tree.sizes > 0].flatten(), False)
    roots = is_root.nonzero()[:, 0].tolist()
    branched = [root for root in roots if root in drawn]
    return (roots, 0) if len(roots) - len(branched) <= most_bare else (branched, len(roots) - len(branched))


def _leaves(roots: list[int], children: dict[int, list[int]]) -> list[int]:
    """Return the leaves from left to right."""
    leaves, stack = [], roots[::-1]
    while stack:
        if (node := stack.pop()) in children:
            stack += reversed(children[node])
        else:
            leaves.append(node)
    return leaves


def _node_labels(tree: Dendrogram, labels: Tensor) -> list[int]:
    """Return the label of each node's points, or -1 for a node above the cut."""
    count = len(labels)
    below = torch.cat([torch.arange(count, device="cpu"), tree.children[:, 0].clamp(min=0)])
    point = pointers.roots(below.int(), count).long()  # down the first children, to one of the points
    first_above_cut = count + int(tree.valid.sum()) - len(labels[tree.valid].unique())
    return labels[point].masked_fill_(torch.arange(len(point), device="cpu") >= first_above_cut, -1).tolist()


def _text(leaf: int, tree: Dendrogram, names: Sequence[object] | None) -> str:
    if leaf >= len(tree.valid):
        return f"({int(tree.sizes[leaf - len(tree.valid)])})"
    return str(leaf if names is None else names[leaf])
