"""`gpuseg segment`: from image files to label files."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from gpuseg.cli._common import DeviceOption
from gpuseg.cli._shortage import is_shortage
from gpuseg.cli._wording import in_command_terms
from gpuseg.cli.methods import (
    METHODS,
    ValueRangeOption,
    channels_of,
    method_option,
    method_parameters,
    spacing_parameter,
    value_range_of,
)

if TYPE_CHECKING:
    from gpuseg.jobs import SegmentJob

SOME_FAILED, REFUSED, STOPPED = 1, 2, 3  # exit statuses


def segment(
    context: typer.Context,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="Images, .tar shards, and folders of them.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT", help="The folder for the results.")],
    overlay: Annotated[bool, typer.Option("--overlay", help="Also draw the boundaries on each image.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete results in OUT that were made with other settings.")
    ] = False,
    device: DeviceOption = "auto",
    workers: Annotated[
        int | None, typer.Option(help="Worker processes for each device; by default they follow the cores.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    orient: Annotated[bool, typer.Option(help="Turn images upright, as their EXIF or TIFF tags say.")] = True,
    volumes: Annotated[bool, typer.Option("--volumes", help="Read untagged TIFF and .npy files as volumes.")] = False,
    spacing: Annotated[
        str | None, typer.Option(metavar="[D,]H,W", help="A pixel's extent along each axis, such as 2.5,1,1.")
    ] = None,
    value_range: ValueRangeOption = None,
    channels: Annotated[str | None, typer.Option(metavar="0,1,2", help="The channels to segment, from 0.")] = None,
    nodata: Annotated[float | None, typer.Option(help="Leave out the pixels of this value.")] = None,
    mask: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Leave out the pixels that are 0 in this file, or folder of them."),
    ] = None,
    method: Annotated[str, typer.Option(help=f"One of: {', '.join(METHODS)}.")] = "felzenszwalb",
    k: Annotated[float | None, method_option("k", "Larger values give larger regions.")] = None,
    sigma: Annotated[
        float | None,
        method_option("sigma", "The blur, in pixels or the spacing's units; 0.8 for felzenszwalb, 3 for watershed."),
    ] = None,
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
        float | None,
        method_option("spatial_bandwidth", "The window's radius, in pixels or the spacing's units; 8 pixels."),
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
    min_depth: Annotated[float | None, method_option("min_depth", "Larger values give fewer basins.")] = None,
    diameter: Annotated[float | None, method_option("diameter", "Of a typical object; by default it is found.")] = None,
    dark: Annotated[bool | None, method_option("dark", "Objects are darker than the ground.", switch=True)] = None,
    ratio: Annotated[float | None, method_option("ratio", "The weight of colour against position.")] = None,
    kernel_size: Annotated[float | None, method_option("kernel_size", "Of the density's Gaussian, in pixels.")] = None,
    max_dist: Annotated[float | None, method_option("max_dist", "Larger values give fewer regions.")] = None,
) -> None:
    """Segment images into label maps: INPUT/a/cat.jpg gives OUT/a/cat.jpg.png. Run it again to resume."""
    from gpuseg.jobs import RunStopped, SegmentJob, labelling_function
    from gpuseg.jobs.internal import Ranks, share_threads, under_torchrun

    def make_job() -> SegmentJob:
        parameters = method_parameters(method, context.params)
        function = labelling_function(method)
        return SegmentJob(
            inputs,
            output,
            function,
            parameters | spacing_parameter(function, spacing) | {"value_range": value_range_of(value_range)},
            device=device,
            overlay=overlay,
            overwrite=overwrite,
            orient=orient,
            volumes=volumes,
            channels=channels_of(channels),
            nodata=nodata,
            mask=mask,
            workers=workers,
            scheduler=scheduler,
            distributed=under_torchrun(),
        )

    if not under_torchrun():
        raise typer.Exit(_run(make_job, output, speaks=True))
    share_threads()
    ranks, status = Ranks(), STOPPED
    with ranks.beating(), suppress(RunStopped):
        status = _run(make_job, output, speaks=ranks.rank == 0)
        sys.stdout.flush()  # torchrun ends every rank as soon as one exits with an error
        status = max(ranks.gather(status))
    raise typer.Exit(status)


def _run(make_job: Callable[[], "SegmentJob"], output: str, *, speaks: bool) -> int:
    """Return the exit status."""
    from gpuseg.cli.report import quiet_codecs, report, say
    from gpuseg.jobs import RunStopped

    quiet_codecs()
    try:
        job = make_job()
        job.wording = in_command_terms
        failed = report(job, output) if speaks else sum(outcome.error is not None for outcome in job)
    except RunStopped as error:
        status, message = STOPPED, str(error)
    except OSError as error:
        status, message = REFUSED, f"cannot read {error.filename}: {error.strerror}"
    except (ValueError, TypeError) as error:
        status, message = REFUSED, in_command_terms(str(error))
    except Exception as error:
        if not is_shortage(error):
            raise
        status, message = STOPPED, "out of memory; run again with a lower --workers"
    else:
        return SOME_FAILED if failed else 0
    if speaks:
        say(f"error: {message}")
    return status
