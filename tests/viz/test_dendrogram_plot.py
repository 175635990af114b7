import sys

import pytest
import torch

from gpuseg import viz
from gpuseg.cluster import linkage
from tests.samples import seeded

POINTS = torch.tensor([[0.0], [5], [1], [7]])


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def texts(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_lines_and_colours_by_hand(ax, device):
    assert viz.dendrogram(linkage(POINTS.to(device)), 2, ax=ax) is ax
    assert texts(ax) == ["0", "2", "1", "3"]
    lines = ax.collections[0]
    assert lines.get_segments()[0].tolist() == [[0, 0], [0, 1], [0.5, 1]]
    assert lines.get_segments()[-1].tolist() == [[2.5, 2], [2.5, 5.5], [1.5, 5.5]]
    left, right = (tuple(color) for color in lines.get_colors()[-2:])
    assert left != right
    assert list(map(tuple, lines.get_colors()[:4])) == [left, left, right, right]


@pytest.mark.parametrize("max_merges", [60, 15])
def test_clusters_have_the_colour_of_their_label(max_merges, ax):
    colors = pytest.importorskip("matplotlib.colors")
    tree = linkage(torch.rand(40, 2, generator=seeded(0)), valid=torch.arange(40) != 3)
    viz.dendrogram(tree, 12, max_merges=max_merges, ax=ax)
    labels = tree.cut(12).tolist()
    members = [[point] for point in range(40)]
    for first, second in tree.children[:38].tolist():
        members.append(members[first] + members[second])
    drawn = tree.children[max(38 - max_merges, 0) : 38].flatten().tolist()
    for node, color in zip(drawn, ax.collections[0].get_colors(), strict=True):
        label, *others = {labels[point] for point in members[node]}
        assert colors.same_color(color, "0.15" if others else f"C{label}")


def test_leaves_stand_in_scipys_order(ax):
    tree = linkage(torch.rand(2, 40, 2, generator=seeded(0)))
    expected = pytest.importorskip("scipy.cluster.hierarchy").leaves_list(tree.to_scipy()[1])
    assert texts(viz.dendrogram(tree, item=1, ax=ax)) == list(map(str, expected))


def test_a_large_tree_shows_its_top_with_counts(ax):
    assert texts(viz.dendrogram(linkage(POINTS), max_merges=2, ax=ax)) == ["(2)", "1", "3"]


def test_a_forest_shows_its_trees_or_says_how_many_it_leaves_out(ax):
    tree = linkage(POINTS, edge_index=torch.tensor([[0], [2]]))
    assert texts(viz.dendrogram(tree, ax=ax)) == ["1", "3", "0", "2"]
    assert texts(viz.dendrogram(tree, max_merges=1, ax=ax)) == ["0", "2"]
    assert ax.get_xlabel() == "2 lower trees are not shown"


@pytest.mark.parametrize("size", [0, 1, 3])
def test_names_stay_text_in_the_smallest_and_flattest_trees(size, ax, tmp_path):
    viz.dendrogram(linkage(torch.zeros(size, 1)), names=[r"$\unknown$"] * size, ax=ax).figure.savefig(
        tmp_path / "a.png"
    )
    assert texts(ax) == [r"$\unknown$"] * size


def test_bad_input(ax):
    with pytest.raises(ValueError, match="a batch of 1 and no item"):
        viz.dendrogram(linkage(POINTS[None]), ax=ax)
    with pytest.raises(ValueError, match="names must have 4"):
        viz.dendrogram(linkage(POINTS), names="abc", ax=ax)
    with pytest.raises(TypeError, match="must be a Dendrogram"):
        viz.dendrogram(linkage(POINTS).to_scipy(), ax=ax)


def test_without_matplotlib_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"gpuseg\[plot\]"):
        viz.dendrogram(linkage(POINTS))
