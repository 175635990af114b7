"""The two steps of k-means: each point's nearest centre, and the sums of the points of each centre.

Points are columns here, (B, D, n), so that a minimum over the centres runs along whole rows at a time.
Results of blocks go into tensors made beforehand: small ones kept between large freed ones fragment the CPU's heap.
"""

import torch
from torch import Tensor

from gpuseg._core.memory import chunk_bytes
from gpuseg._core.options import current_options
from gpuseg._core.precision import matmul
from gpuseg.ops.sums import sum_by_group

CPU_BLOCK_BYTES = 2**21  # for each thread: about its own cache
CUDA_BLOCK_BYTES = 2**28  # enough to hide the cost of a launch; float64 memberships take twice as much
SHORTEST_BLOCK = 256  # points; below this a matrix product idles
WIDE = 16  # features from which a point is best kept as one row in memory


def block_bytes(device: torch.device) -> int:
    """Return the memory that the scores of one block of points may take."""
    available = chunk_bytes(device)
    if current_options().chunk_bytes is not None:
        return available
    return min(available, CUDA_BLOCK_BYTES if device.type == "cuda" else CPU_BLOCK_BYTES * torch.get_num_threads())


def spans(points: Tensor, bytes_per_point: int) -> list[slice]:
    """Cut the N of (B, N, D) points into blocks of about equal length."""
    batch, count, _ = points.shape
    longest = max(SHORTEST_BLOCK, block_bytes(points.device) // (max(batch, 1) * bytes_per_point))
    blocks = max(1, -(-count // longest))
    length = max(1, -(-count // blocks))
    return [slice(start, start + length) for start in range(0, count, length)]


def unit(vectors: Tensor) -> Tensor:
    """Scale (..., D) vectors to length 1, in float64. Zero stays zero."""
    vectors = vectors.double()
    return vectors / torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_(min=1e-300)


def as_columns(points: Tensor, origin: Tensor, dtype: torch.dtype) -> Tensor:
    """Return (B, n, D) points less a (B, 1, D) origin as (B, D + 1, n) columns that end in 1."""
    batch, count, width = points.shape
    if width < WIDE:
        columns = points.new_empty(batch, width + 1, count, dtype=dtype)
    else:
        columns = points.new_empty(batch, count, width + 1, dtype=dtype).mT
    columns[:, -1].fill_(1)
    if points.dtype.itemsize > dtype.itemsize:  # subtract before rounding
        columns[:, :-1].copy_((points - origin).mT)
    else:
        columns[:, :-1].copy_(points.mT).sub_(origin.mT.to(dtype))
    return columns


def score_rows(centers: Tensor) -> Tensor:
    """Return the (B, K, D + 1) rows whose product with a column x is |x - c|² - |x|²."""
    return torch.cat([-2 * centers, centers.square().sum(2, keepdim=True)], 2)


def first_minimum_(scores: Tensor, out: Tensor) -> Tensor:
    """Write the (B, n) index of the first least of (B, K, n) scores to `out`. The scores are overwritten."""
    if scores.is_cuda:
        return out.copy_(scores.argmin(1))
    # On the CPU argmin is scalar code, and these four vectorised passes are several times faster.
    count = scores.shape[1]
    index = torch.arange(count, dtype=scores.dtype, device=scores.device)[:, None]
    torch.ne(scores, scores.amin(1, keepdim=True), out=scores)
    return out.copy_(torch.add(index, scores, alpha=count, out=scores).amin(1))


def nearest_columns(rows: Tensor, columns: Tensor, out: Tensor) -> Tensor:
    """Write to `out` the (B, n) nearest of the centres behind `score_rows` to each of `as_columns`."""
    return first_minimum_(matmul(rows, columns), out)


def sum_columns(columns: Tensor, labels: Tensor, count: int) -> Tensor:
    """Return the (B, count, F) sums of (B, F, n) columns by their (B, n) labels."""
    batch, width, _ = columns.shape
    if width > WIDE:
        return sum_by_group(columns.mT, labels, count)
    if columns.is_cuda:
        return sum_by_product(columns, labels, count)
    return columns.new_zeros(batch, width, count).scatter_add_(2, labels[:, None].expand_as(columns), columns).mT


def sum_by_product(columns: Tensor, labels: Tensor, count: int) -> Tensor:
    """Sum columns by label without atomics or a sort, as a product with the (B, count, n) memberships."""
    members = columns.new_empty(len(columns), count, columns.shape[2])
    return torch.eq(labels[:, None], torch.arange(count, device=labels.device)[:, None], out=members) @ columns.mT


def pick(rows: Tensor, index: Tensor) -> Tensor:
    """Return the (B, M, D) rows of (B, N, D) at a (B, M) index."""
    return rows.gather(1, index[..., None].expand(-1, -1, rows.shape[2]))


def centers_of(centers: Tensor, labels: Tensor) -> Tensor:
    """Return the (B, D, n) centre of each of (B, n) labels, laid out as `as_columns` is."""
    if centers.shape[2] >= WIDE:
        return pick(centers, labels).mT
    return centers.mT.gather(2, labels[:, None].expand(-1, centers.shape[2], -1))


def amid(centers: Tensor) -> Tensor:
    """Return a (B, 1, D) median of some of (B, K, D) centres: no stray one moves it, and it subtracts exactly."""
    ordered = centers[:, :: 1 + centers.shape[1] // 32].sort(1).values
    return ordered[:, ordered.shape[1] // 2, None]


def nearest(points: Tensor, centers: Tensor, cosine: bool = False) -> tuple[Tensor, Tensor]:
    """Return the nearest of (B, K, D) centres to (B, N, D) points, and the squared distance or 1 - cosine to it.

    The work is in float64 and measured from amid the centres, so that data may lie far from the origin.
    """
    centers = unit(centers) if cosine else centers.double()
    origin = torch.zeros_like(centers[:, :1]) if cosine else amid(centers)
    centers = centers - origin
    rows = score_rows(centers)
    if cosine:
        rows[..., -1].zero_()  # or a zero centre would seem nearer than others at a right angle
    labels = points.new_empty(points.shape[:2], dtype=torch.int64)
    distances = points.new_empty(points.shape[:2], dtype=torch.float64)
    for span in spans(points, 8 * (centers.shape[1] + 2 * centers.shape[2])):
        columns = as_columns(unit(points[:, span]) if cosine else points[:, span], origin, torch.float64)
        own = centers_of(centers, nearest_columns(rows, columns, out=labels[:, span]))
        if cosine:
            distances[:, span] = (1 - own.mul_(columns[:, :-1]).sum(1)).clamp_(min=0)
        else:
            distances[:, span] = own.sub_(columns[:, :-1]).square_().sum(1)
    return labels, distances
