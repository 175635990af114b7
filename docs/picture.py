"""Makes the README's picture: python docs/picture.py

The photograph is Rachel Michetti's, CC0, as it comes with scikit-image.
"""

from pathlib import Path

import skimage.data
import torch

from gpuseg import io, segment, sift, viz

image = torch.from_numpy(skimage.data.coffee()).movedim(-1, 0)[:, :, 70:530]
panels = [
    viz.overlay_boundaries(image, segment.felzenszwalb(image, k=400, min_size=200), thin=True),
    viz.mean_colors(image, segment.superpixels(image, 300)),
    image * segment.grabcut(image, boxes=(0, 10, 415, 395)),
    viz.keypoints(image, sift.extract(image, max_keypoints=200)),
]
strip = torch.cat([torch.nn.functional.pad(panel, (0, 8), value=255) for panel in panels], dim=2)[..., :-8]
io.write_picture(Path(__file__).with_suffix(".jpg"), strip)
