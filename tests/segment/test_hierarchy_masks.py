import pytest
import torch

from gpuseg import regions, segment
from tests.samples import scenes


def test_masks_are_unions_of_leaves_and_fill_their_boxes(device):
    mask = torch.ones(2, 20, 24, dtype=torch.bool, device=device)
    mask[0, :, 11], mask[1, 2:], mask[1, :, 4:] = False, False, False  # two trees; and one with fewer leaves
    tree = segment.hierarchy(scenes(2, 3, 20, 24).to(device), mask=mask, n_leaves=16)
    proposals = tree.boxes()
    masks = tree.masks(proposals.nodes)
    assert masks.flatten(2).any(2).equal(proposals.valid)
    assert not proposals.valid.all()
    for item in range(2):
        expected = [tree.leaves[item] == leaf for leaf in range(tree.tree.valid.shape[1])]
        for a, b in tree.tree.children[item][tree.tree.sizes[item] > 0].tolist():
            expected.append(expected[a] | expected[b])
        valid = proposals.valid[item]
        assert masks[item, valid].equal(torch.stack(expected)[proposals.nodes[item, valid]])
        assert regions.properties(masks[item].long() - 1).box[:, 0].equal(proposals.boxes[item])
    assert tree.masks(proposals.nodes[:, :0]).shape == (2, 0, 20, 24)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [([3], "from -1 to 2, got 3"), ([-2], "got -2"), ([[0]], r"\(K,\) numbers"), ([True], "got torch.bool")],
)
def test_bad_nodes_are_named(nodes, message):
    with pytest.raises(ValueError, match=message):
        segment.hierarchy(torch.tensor([[0.0, 0, 1]]), n_leaves=2).masks(torch.tensor(nodes))
