"""Seeded inputs that several test files share."""

import torch
from torch.nn.functional import interpolate


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def scenes(*shape, seed=0):
    """(B, C, *size) uint8 pictures of flat patches under a little noise."""
    batch, channels, *size = shape
    generator = seeded(seed)
    patches = interpolate(torch.rand(batch, channels, *[4] * len(size), generator=generator), size)
    return (patches * 230 + torch.rand(shape, generator=generator) * 25).byte()


def masks(*shape, seed=0):
    """Masks with a hole, and a fifth of the other pixels missing."""
    mask = torch.rand(shape, generator=seeded(seed)) > 0.2
    mask[..., 2:5, 1:4] = False
    return mask


def label_maps(*shape, seed=0):
    """(B, *size) patches, numbered with gaps and in no order, some of them masked."""
    patches = torch.randint(-1, 6, (shape[0], 1, *[4] * (len(shape) - 1)), generator=seeded(seed))
    labels = interpolate(patches.float(), shape[1:])[:, 0].long()
    return torch.where(labels < 0, -1, labels * 37 + 5)


def random_graph(seed, max_nodes=80):
    """A graph with loops, parallel edges and isolated nodes; odd seeds tie, and every third is a long strip."""
    generator = seeded(seed)
    nodes = int(torch.randint(1, max_nodes, (), generator=generator))
    count = int(torch.randint(0, 6 * nodes, (), generator=generator))
    edge_index = torch.randint(nodes, (2, count), generator=generator)
    if seed % 3 == 0:
        edge_index[1] = (edge_index[0] + torch.randint(4, (count,), generator=generator)) % nodes
    weights = torch.rand(count, generator=generator) * 8
    return edge_index, weights.floor() if seed % 2 else weights, nodes


def same_partition(a, b):
    """Whether two label maps group their pixels alike, however they are numbered."""
    a, b = (torch.as_tensor(labels).cpu().flatten().unique(return_inverse=True)[1] for labels in (a, b))
    return bool(a.max() == b.max() == len((a * (b.max() + 1) + b).unique()) - 1)
