"""RANSAC within groups of matches, a fixed number of steps for all items at once, with no wait for the device."""

import torch
from torch import Tensor

from gpuseg._core.memory import block_length
from gpuseg._core.seeds import choose, uniform_draws
from gpuseg.ops.constants import table
from gpuseg.ops.points.nearest import pick
from gpuseg.sift._poses import Evidence
from gpuseg.sift._sets import take
from gpuseg.sift._transforms import SAMPLE_SIZE, Model, fit, squared_errors

TRIALS_AT_ONCE = 256  # for each group
# Each step's reach, in thresholds, for two refinements of every hypothesis. The wide start lets a fit to one corner
# spread over the object; the narrow one keeps it from settling between the object and a surface just behind it.
REACHES = ((4, 1), (3, 0.7), (2, 0.5), (1.5, 0.5), (1, 0.5), (1, 0.7), (1, 1), (1, 1))
# How sharply each step favours the closest inliers. The last weighs them almost alike, which averages out most noise.
SHARPNESS = (9, 9, 9, 9, 9, 9, 9, 2)


def best_hypotheses(
    model: Model, evidence: Evidence, chances: Tensor, counted: Tensor, threshold: float, trials: int, seed: int
) -> Tensor:
    """Return the best (B, G, 3, 3) of `trials` fits to least samples, drawn by each group's (B, G, M) chances."""
    batch, groups, _ = chances.shape
    size = SAMPLE_SIZE[model]
    best = evidence.source.new_zeros(batch, groups, 1, 3, 3)
    best_score = evidence.source.new_full((batch, groups, 1), -1)
    for draws in uniform_draws(seed, trials, size, device=chances.device).split(TRIALS_AT_ONCE):
        chosen = choose(chances.flatten(0, 1), draws.flatten()).view(batch, -1)
        drawn = (pick(field, chosen) if field.ndim == 3 else field.gather(1, chosen) for field in evidence)
        sample = Evidence(*(field.unflatten(1, (groups, len(draws), size)) for field in drawn))
        transforms = fit(model, sample.source, sample.target, torch.ones_like(sample.zoom))  # (B, G, T, 3, 3)
        ordered = chosen.view_as(sample.zoom).sort(3).values
        plausible = (ordered.diff(dim=3) > 0).all(3) & squared_errors(transforms, sample)[0].isfinite().all(3)
        scores = _scores(transforms.flatten(1, 2), evidence, counted, threshold).view_as(plausible)
        scores, transforms = torch.cat([best_score, scores.where(plausible, -1)], 2), torch.cat([best, transforms], 2)
        best_score, winner = scores.max(2, keepdim=True)
        best = transforms.take_along_dim(winner[..., None, None], 2)
    return best[:, :, 0]


def refine(model: Model, transforms: Tensor, evidence: Evidence, counted: Tensor, threshold: float) -> Tensor:
    """Refit (B, G, 3, 3) transforms to their inliers among the (B, M) `counted` matches. Returns (B, 2G, 3, 3)."""
    reaches = table(REACHES, torch.float64, counted.device).repeat(1, transforms.shape[1])
    transforms = transforms.repeat_interleave(2, 1)
    evidence = take(evidence, (slice(None), None))
    for limit, sharpness in zip((threshold * reaches[..., None]).square(), SHARPNESS, strict=True):
        errors, depth = squared_errors(transforms, evidence)
        inliers = counted[:, None] & (errors < limit)
        # Cauchy's weights; the depth turns the linear fit's error into a distance in b.
        weights = ((1 + errors * (sharpness / limit)) * depth.square()).reciprocal_().where(inliers, 0)
        enough = inliers.sum(2) >= SAMPLE_SIZE[model]
        transforms = fit(model, evidence.source, evidence.target, weights).where(enough[..., None, None], transforms)
    return transforms


def support(errors: Tensor, counted: Tensor, threshold: float) -> Tensor:
    """Sum (1 - error / threshold)² over the inliers, given squared errors, in whole 1024ths so that ties stay ties.

    Unlike a count, it prefers a close fit to one surface over a loose fit to two.
    """
    closeness = errors.sqrt().mul_(-32 / threshold).add_(32).clamp_(min=0).nan_to_num_(0).square_()
    return (closeness @ counted.double()[..., None])[..., 0].round_()


def _scores(transforms: Tensor, evidence: Evidence, counted: Tensor, threshold: float) -> Tensor:
    """Return the (B, T) `support` of (B, T, 3, 3) transforms, by position alone."""
    batch, count = counted.shape
    points = torch.cat([evidence.source.mT, torch.ones_like(evidence.zoom[:, None])], 1)  # (B, 3, M)
    u, v = evidence.target.mT.contiguous()[:, :, None].unbind(1)
    scores = transforms.new_empty(transforms.shape[:2])
    step = block_length(counted.device, 32 * batch * count, transforms.shape[1], 16)
    for block, out in zip(transforms.split(step, 1), scores.split(step, 1), strict=True):
        x, y, depth = (block.transpose(1, 2).flatten(1, 2) @ points).chunk(3, 1)
        x, y = x.div_(depth).sub_(u), y.div_(depth).sub_(v)
        out.copy_(support(x.square_().addcmul_(y, y), counted, threshold))
    return scores
