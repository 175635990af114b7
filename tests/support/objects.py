"""Pictures of objects, the labelled nuclei, a score for them, and scikit-image's usual recipe."""

import numpy as np
import torch

from tests.samples import seeded


def balls(size, centres, radius, spacing=None):
    """Return a label map with a disc or ball around each centre, in which a pixel goes to the nearest; ground -1."""
    grid = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij"), -1)
    scale = torch.tensor(spacing or (1.0,) * len(size))
    distance, nearest = ((grid[..., None, :] - torch.tensor(centres)) * scale).float().norm(dim=-1).min(-1)
    return nearest.where(distance <= radius, -1)


def discs(count, height, width, radius=6):
    """Return (count, 1, H, W) noisy uint8 pictures of discs at random places, some of which touch."""
    pictures = []
    for seed in range(count):
        generator = seeded(seed)
        places = torch.rand(2 + height * width // (20 * radius**2), 2, generator=generator)
        is_disc = balls((height, width), (places * torch.tensor([height, width])).tolist(), radius) >= 0
        pictures.append(40 + 120 * is_disc + 5 * torch.randn(height, width, generator=generator))
    return torch.stack(pictures)[:, None].byte()


def nuclei(folder):
    """Return the (H, W) uint8 pictures, and their truth with the ground at -1."""
    from PIL import Image

    paths = sorted((folder / "microscopy" / "nuclei").glob("*.truth.png"))
    images = [torch.from_numpy(np.array(Image.open(str(path).replace(".truth", "")))) for path in paths]
    return images, [torch.from_numpy(np.array(Image.open(path)).astype(np.int64)) - 1 for path in paths]


def f1(labels, truth):
    """Return 2 matches / (found + true). Objects match at an IoU above 0.5, which no two can have with one."""
    found, true = labels.cpu().flatten() + 1, truth.flatten() + 1
    width = int(true.max()) + 1
    both = (found * width + true).bincount(minlength=(int(found.max()) + 1) * width).view(-1, width)
    areas, true_areas = both.sum(1)[1:], both.sum(0)[1:]
    matches = (3 * both[1:, 1:] > areas[:, None] + true_areas).sum()
    return float(2 * matches / (areas.count_nonzero() + true_areas.count_nonzero()))


def recipe(image):
    """Blur, Otsu's threshold, filled holes, and a watershed of the distance from its peaks, on an (H, W) array."""
    from scipy import ndimage
    from skimage import feature, filters, segmentation

    smooth = filters.gaussian(image, 1)
    mask = ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))
    distance = ndimage.distance_transform_edt(mask)
    peaks = feature.peak_local_max(distance, min_distance=7, exclude_border=False)
    markers = np.zeros(mask.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-distance, markers, mask=mask) - 1
