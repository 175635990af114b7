"""`gpuseg segment`: from image files to label files."""

import re
from typing import Annotated

import typer

from gpuseg.cli.methods import METHODS, flag, method_option, method_parameters

SOME_FAILED, REFUSED = 1, 2  # exit statuses


def segment(
    context: typer.Context,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="Image files, and folders of them.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT", help="The folder for the results.")],
    overlay: Annotated[bool, typer.Option("--overlay", help="Also draw the boundaries on each image.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete results in OUT that were made with other settings.")
    ] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    method: Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = "felzenszwalb",
    k: Annotated[float | None, method_option("k", "Larger values give larger regions.")] = None,
    sigma: Annotated[float | None, method_option("sigma", "The blur before segmenting, in pixels.")] = None,
    min_size: Annotated[int | None, method_option("min_size", "The fewest pixels in a region.")] = None,
    connectivity: Annotated[
        int | None, method_option("connectivity", "4 or 8 neighbours; by default 8 for felzenszwalb, else 4.")
    ] = None,
    metric: Annotated[str | None, method_option("metric", "euclidean or cosine.")] = None,
    n_segments: Annotated[int | None, method_option("n_segments", "The number of regions.")] = None,
    n_clusters: Annotated[int | None, method_option("n_clusters", "The number of clusters.")] = None,
    n_components: Annotated[int | None, method_option("n_components", "The number of Gaussians.")] = None,
    covariance: Annotated[str | None, method_option("covariance", "full, diag or spherical.")] = None,
    connected: Annotated[
        bool | None, method_option("connected", "Split clusters into connected regions.", switch=True)
    ] = None,
    n_init: Annotated[int | None, method_option("n_init", "Starts, of which the best is kept.")] = None,
    max_iter: Annotated[int | None, method_option("max_iter", "The most iterations.")] = None,
    tol: Annotated[float | None, method_option("tol", "The change at which iterations stop.")] = None,
    seed: Annotated[int | None, method_option("seed", "Of the random start.")] = None,
    spatial_bandwidth: Annotated[
        float | None, method_option("spatial_bandwidth", "The window's radius, in pixels.")
    ] = None,
    color_bandwidth: Annotated[
        float | None, method_option("color_bandwidth", "Its radius in colour, with 1 as white; by default 0.1 for RGB.")
    ] = None,
    linkage: Annotated[
        str | None, method_option("linkage", "ward, centroid, single, complete, average or pair_average.")
    ] = None,
    distance: Annotated[
        float | None, method_option("distance", "Cut at this height, in place of a number of regions.")
    ] = None,
    tolerance: Annotated[
        float | None, method_option("tolerance", "How far apart distances may be, and count as tied.")
    ] = None,
    compactness: Annotated[float | None, method_option("compactness", "Larger values give rounder regions.")] = None,
    level: Annotated[
        float | None, method_option("level", "From 0, the finest, to 1; 0.4 unless --n-segments is given.")
    ] = None,
    n_leaves: Annotated[int | None, method_option("n_leaves", "The superpixels that the tree starts from.")] = None,
    n_superpixels: Annotated[int | None, method_option("n_superpixels", "The pieces that regions are made of.")] = None,
) -> None:
    """Segment images into label maps: INPUT/a/cat.jpg gives OUT/a/cat.jpg.png."""
    from gpuseg.cli.report import report, say
    from gpuseg.jobs import SegmentJob, labelling_function

    try:
        parameters = method_parameters(method, context.params)
        function = labelling_function(method)
        job = SegmentJob(inputs, output, function, parameters, device=device, overlay=overlay, overwrite=overwrite)
    except OSError as error:
        say(f"error: cannot read {error.filename}: {error.strerror}")
        raise typer.Exit(REFUSED) from None
    except (ValueError, TypeError) as error:
        # The library names a parameter as Python spells it.
        say("error: " + re.sub(r"^\w+(?=( of images)? must )", lambda name: flag(name[0]), str(error)))
        raise typer.Exit(REFUSED) from None
    if report(job, output):
        raise typer.Exit(SOME_FAILED)
