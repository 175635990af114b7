"""Linkage on a graph, by rounds of contraction.

In a round, every two clusters that are each other's nearest neighbour merge. The heavier is the leader, and in later
rounds it also takes those of its other followers that would be next in turn. A background with a thousand specks
on it then takes a few rounds and not a thousand. What "nearest" means is left to a `Criterion`.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gpuseg._core.sizes import MAX_PIXELS
from gpuseg.cluster._linkage.merges import Merges
from gpuseg.cluster._linkage.ties import NO_PAIR, Ties
from gpuseg.ops.graph import edges

PAIR_ROUNDS = 8  # while clusters are small few have many followers, and looking for them would not pay


class Joins(NamedTuple):
    """The J merges of a round. Those of one leader stand together, in the order they are made."""

    leader: Tensor  # (J,) int64
    follower: Tensor  # (J,) int64
    link: Tensor  # (J,) the link between them
    longest: int  # the most followers that a leader has

    def sums_before(self, values: Tensor) -> Tensor:
        """Sum (J, C) values over the earlier followers of the same leader, in an order that no other leader affects."""
        sums, step = values.roll(1, 0) * (self.leader == self.leader.roll(1))[:, None], 1
        sums[0] = 0
        while step < self.longest - 1:
            sums[step:] += sums[:-step] * (self.leader[step:] == self.leader[:-step])[:, None]
            step *= 2
        return sums


class Criterion(Protocol):
    """A graph of n clusters and E links, which knows how far apart its neighbours are. It has no loops."""

    u: Tensor  # (E,) int32
    v: Tensor  # (E,) int32
    mass: Tensor  # (n,) above 0

    def distances(self) -> Tensor:
        """Return the (E,) distance across each link, which is the same for parallel ones."""

    def merge(self, joins: Joins) -> Tensor:
        """Add the followers to their leaders, and return the (J,) heights of those merges."""

    def contract(self, label: Tensor, survivors: Tensor) -> None:
        """Keep the clusters listed in `survivors`, and move the links to the (n,) int32 `label` of their ends."""


def contract_graph(graph: Criterion, valid: Tensor, tolerance: float = 0) -> Merges:
    """Merge the (B, N) points of `graph` until no link is left. Those that are not `valid` have none.

    Distances within a factor 1 + `tolerance` may count as tied. Where they rise steadily along a path, only its
    first two clusters are each other's nearest; ties, being broken by a hash, give pairs all along it.
    """
    # float32 distances leave room for the codes of any image, so padding one does not change its ties.
    ties = Ties.among(MAX_PIXELS if graph.mass.dtype == torch.float32 else valid.shape[1], tolerance)
    point = torch.arange(valid.numel(), device=valid.device)
    rank = valid.cumsum(1).flatten()  # what is hashed: neither the batch nor any padding changes it
    rounds: list[Merges] = []
    while len(graph.u):
        code = ties.codes(rank, salt=len(rounds))
        key = code.index_select(0, graph.u).bitwise_xor_(code.index_select(0, graph.v))
        key |= ties.level_of(graph.distances())
        nearest, link, partner = _nearest_neighbours(graph.u, graph.v, key, len(point))
        is_leader = _leaders(partner, graph.mass)
        if len(rounds) < PAIR_ROUNDS:
            leader = is_leader.nonzero().view(-1)
            joins = Joins(leader, partner.index_select(0, leader), link.index_select(0, leader), 1)
        else:
            is_next = _next_in_turn(graph.u, graph.v, key, nearest, partner, is_leader, ties)
            joins = _in_order(is_next, nearest, link, partner)
        rounds.append(
            Merges(point.index_select(0, joins.leader), point.index_select(0, joins.follower), graph.merge(joins))
        )

        survives = (nearest < NO_PAIR).index_fill_(0, joins.follower, False)
        label, survivors = survives.cumsum(0, dtype=torch.int32).sub_(1), survives.nonzero().view(-1)
        graph.contract(label.scatter_(0, joins.follower, label.index_select(0, joins.leader)), survivors)
        point, rank = point.index_select(0, survivors), rank.index_select(0, survivors)
    return Merges.joined(rounds, graph.mass)


def _nearest_neighbours(u: Tensor, v: Tensor, key: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each cluster's lowest key, that link, and its other end; the cluster itself if it has no link."""
    nearest = key.new_full((count,), NO_PAIR).scatter_reduce_(0, u, key, "amin").scatter_reduce_(0, v, key, "amin")
    position, link = torch.arange(len(key), dtype=torch.int32, device=key.device), u.new_zeros(count)
    for end in (u, v):
        link.scatter_reduce_(0, end, position * (nearest.index_select(0, end) == key), "amax")
    both_ends = u.index_select(0, link).bitwise_xor_(v.index_select(0, link)).mul_(nearest < NO_PAIR)
    return nearest, link, torch.arange(count, device=key.device).bitwise_xor_(both_ends)


def _leaders(partner: Tensor, mass: Tensor) -> Tensor:
    """Mark the heavier, or else the lower, of each two clusters that are each other's `partner`."""
    cluster, other_mass = torch.arange(len(partner), device=partner.device), mass.index_select(0, partner)
    leads = (mass > other_mass) | ((mass == other_mass) & (cluster < partner))
    return leads.logical_and_(partner.index_select(0, partner) == cluster)


def _next_in_turn(
    u: Tensor, v: Tensor, key: Tensor, nearest: Tensor, partner: Tensor, is_leader: Tensor, ties: Ties
) -> Tensor:
    """Mark the followers that a leader would take one after the other, if merging left its other links as they are.

    Their turn ends at the first link out of the group, and at the first follower that touches an earlier one,
    since its distance to the leader will have changed.
    """
    follows = is_leader.index_select(0, partner)
    group = torch.where(follows, partner, torch.arange(len(partner), device=partner.device))
    group_u, group_v = group.index_select(0, u), group.index_select(0, v)
    is_inside = group_u == group_v
    outward = key.masked_fill(is_inside, NO_PAIR)
    end = torch.full_like(nearest, NO_PAIR).scatter_reduce_(0, group_u, outward, "amin")
    end.scatter_reduce_(0, group_v, outward, "amin")

    a, b = edges.select(is_inside & (group_u != u) & (group_v != v), u, v)
    later = torch.where(nearest.index_select(0, a) > nearest.index_select(0, b), a, b).long()
    end.scatter_reduce_(0, group.index_select(0, later), nearest.index_select(0, later), "amin")
    return follows.index_fill_(0, later, False).logical_and_(ties.level(nearest) <= end.index_select(0, partner))


def _in_order(is_next: Tensor, nearest: Tensor, link: Tensor, partner: Tensor) -> Joins:
    follower = is_next.nonzero().view(-1)
    follower = follower.index_select(0, nearest.index_select(0, follower).argsort(stable=True))
    leader, order = partner.index_select(0, follower).sort(stable=True)
    follower = follower.index_select(0, order)
    longest = int(torch.zeros_like(partner).scatter_add_(0, leader, torch.ones_like(leader)).max())
    return Joins(leader, follower, link.index_select(0, follower), longest)
