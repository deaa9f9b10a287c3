"""The commands. Each makes a pipeline from its flags, calls the library, and prints the result.

A command's docstring is its help. Imports lie inside the functions, so that `--help` is quick, and after the
pipeline's check, so that a mistake is reported quickly too.
"""

import os
from typing import TYPE_CHECKING, NoReturn

import click

from cropctl.cli import flags
from cropctl.cli.command_line import CommandLine, command
from cropctl.cli.inspect_summary import print_image_stats
from cropctl.cli.progress import progress_for
from cropctl.cli.summaries import (
    counted,
    print_json,
    print_plan,
    print_report,
    print_verification,
    print_warnings,
    say,
)

if TYPE_CHECKING:
    from cropctl.config.raw import RawConfig

OWN_PROCESS = "own process"  # the context's object, unless another program calls the commands


@command(
    flags.IMAGES_ARGUMENT,
    *flags.DATASET_SECTIONS,
    common=("--output", "--step", "--encode", "--format", "--split"),
    allow_extra_args=True,
)
def apply(line: CommandLine) -> None:
    """Resize, crop, convert or repack images, with their masks and labels.

    \b
    Examples:
      # train/CLASS/*.jpg into shards for a classifier
      cropctl apply photos/ -o shards/ --format webdataset --encode jpeg \\
          --step 'resize: {shorter: 256}' --step 'central_crop: {size: 224}' --step 'convert: {color: rgb}'
      # shrink large photos, which also removes their EXIF and GPS data, and draw a validation split
      cropctl apply photos/ -o small/ --step 'resize: {longer: 512, upscale: false}' --encode jpeg \\
          --split train=0.8,val=0.2 --stratify
      # convert COCO labels to YOLO
      cropctl apply coco/ -o yolo/ --labels-to yolo --task detect --encode jpeg

    IMAGES is a dataset's top folder or archive. Its classes, splits, masks, labels, tables and captions are
    found without options. IMAGES may also be a glob in quotes, one file, Parquet, or a cropctl output.

    \b
    The most used steps, which run in the order given:
      resize: {shorter: 256}      or longer, scale, or size (which stretches)
      central_crop: {size: 224}   or fraction
      pad: {square: true}         or multiple_of
      convert: {color: rgb}       or dtype, bands, stretch, mean and std
      filter: {min_size: 256}     or max_aspect, min_sharpness
    """
    _refuse_extra_paths(line)
    _run_from_flags(line)


@command(flags.PIPELINE_FILE, flags.RUN)
def run(line: CommandLine) -> None:
    """Run a pipeline file. A rerun redoes only what has changed.

    \b
    Examples:
      cropctl run pipeline.yaml --input photos/ --set output.format=webdataset
    """
    _run_pipeline(_read_pipeline_file(line), line)


@command(
    flags.IMAGES_ARGUMENT,
    flags.TILE,
    *flags.DATASET_SECTIONS,
    common=("--output", "--size", "--overlap", "--encode", "--labels-to", "--split", "--keep-empty"),
    allow_extra_args=True,
)
def tile(line: CommandLine) -> None:
    """Cut images into tiles, with their masks and labels.

    \b
    Examples:
      cropctl tile download/ -o tiles/ --size 512 --overlap 64
      # a detection dataset, for training with Ultralytics
      cropctl tile coco/ -o tiles/ --size 640 --overlap 20% --labels-to yolo --task detect --encode jpeg
      # GeoTIFFs at 0.5 m, with masks painted from building footprints
      cropctl tile scenes/ --labels buildings.geojson --paint classes -o tiles/ --size 256 --pixel-size 0.5m
      # 16-bit satellite bands as 8-bit RGB
      cropctl tile scenes/ -o tiles/ --size 256 \\
          --step 'convert: {bands: [2, 1, 0], stretch: [2, 98], dtype: uint8}'

    IMAGES is a dataset's top folder or archive. Its masks, labels and splits are found without options.
    IMAGES may also be a glob in quotes, one file, or a cropctl output. Any --step runs before the tiling.
    """
    _refuse_extra_paths(line)
    has_size = line["--size"] is not None
    has_block = line["--block"] is not None
    if has_size == has_block:
        raise click.UsageError("give either --size, for patches, or --block, for interleaved tiles")
    _run_from_flags(line, "tile" if has_size else "space_to_batch")


@command(
    flags.UNTILE,
    flags.DETECTIONS,
    flags.OUTPUT,
    flags.RUNNING,
    flags.PIPELINE,
    common=("--output", "--predictions", "--argmax", "--threshold", "--detections", "--labels-to", "--split"),
)
def untile(line: CommandLine) -> None:
    """Put tiles, or a model's output for them, back into whole images.

    \b
    Examples:
      cropctl untile tiles/ -o restored/
      # a segmentation model's scores, saved under each tile's name, into result/predictions/
      cropctl untile tiles/ --predictions logits/ --argmax -o result/
      # the same for GeoTIFFs, with polygons for QGIS in result/labels/
      cropctl untile tiles/ --predictions scores/ --threshold 0.5 --labels-to geojson -o result/
      # a detector's output, merged so that each object appears once
      cropctl untile tiles/ --split val --detections runs/predict/labels -o found/

    TILES is the output folder of `cropctl tile`, in any format.
    """
    _run_from_flags(line, "untile")


@command(flags.PIPELINE_FILE, flags.PLAN)
def plan(line: CommandLine) -> None:
    """Show what a run would do, and write nothing.

    \b
    Examples:
      cropctl plan pipeline.yaml --set tile.size=512
      cropctl plan download/ --step 'tile: {size: 512}'

    It gives the shapes after each step, the samples and shards of each split, the inputs that will fail, and
    what a rerun would redo. It exits 1 if bad inputs would fail a run. PIPELINE may also be a dataset's
    folder or archive.
    """
    config = _read_pipeline_or_folder(line).located()

    from cropctl.preflight.dry_run import dry_run

    planned = dry_run(config, progress_for(line["--quiet"]), line["--workers"])
    if line["--json"]:
        print_warnings(planned["warnings"])
        print_json(planned)
    else:
        print_plan(planned, skips_failures=config.on_error == "skip", quiet=line["--quiet"])
    _exit(failed=planned["will_fail"])


@command(flags.PIPELINE_FILE, flags.PREVIEW)
def preview(line: CommandLine) -> None:
    """Draw a few images beside the samples that they will give.

    \b
    Examples:
      cropctl preview pipeline.yaml -o sheet.png
      cropctl preview download/ --step 'tile: {size: 512}'

    Each image shows its crops and its tile grid, and each sample its mask and labels. PIPELINE may also be a
    dataset's folder or archive.
    """
    config = _read_pipeline_or_folder(line).located()

    from cropctl.preflight.preview import PreviewOptions, preview

    options = PreviewOptions(
        rows=line["--count"] or max(3, len(line["--only"])),
        patterns=line["--only"],
        bands=line["--bands"] or (),
        compact=line["--compact"],
        overwrite=line["--overwrite"],
    )
    shown, inputs, failures = preview(config, line["--output"], options, progress_for(line["--quiet"]))
    if not line["--quiet"]:
        for failure in failures:
            say(f"skipped: {failure}")
        say(f"{line['--output']}: {shown:,} of {counted(inputs, 'input')}")


@command(flags.IMAGES_ARGUMENT, flags.DRAW)
def draw(line: CommandLine) -> None:
    """Draw labels, or merged detections, on their images.

    \b
    Examples:
      cropctl draw scenes/ --labels found/ -o drawn/ --min-score 0.5

    It writes KEY.png for each image, with each object's outline, class and score. It exits 1 if an image or
    its labels cannot be read.
    """
    pipeline = _pipeline_without_output()
    line.apply_to(pipeline)
    pipeline.put(("input", "labels", "min_visible"), 0, "--labels")
    if line["--region"]:
        left, top, width, height = line["--region"]
        pipeline.put(("steps",), [{"crop": {"size": [height, width], "offset": [top, left]}}], "--region")
    config = pipeline.located()

    from cropctl.preflight.preview import Look, PreviewOptions, draw

    options = PreviewOptions(
        rows=line["--count"],
        patterns=line["--only"],
        bands=line["--bands"] or (),
        overwrite=line["--overwrite"],
    )
    look = Look(line["--longer"], line["--min-score"])
    shown, inputs, failures = draw(config, line["--output"], options, look, progress_for(line["--quiet"]))
    for failure in failures:
        say(f"error: {failure}")
    if not line["--quiet"]:
        say(f"{line['--output']}: {shown:,} of {counted(inputs, 'image')}")
    _exit(failed=bool(failures))


@command(flags.IMAGES_ARGUMENT, flags.INSPECT, common=("--deep", "--duplicates", "--labels", "--masks"))
def inspect(line: CommandLine) -> None:
    """Describe a dataset: its images, masks and labels.

    \b
    Examples:
      cropctl inspect download/
      cropctl inspect download/ --deep --duplicates

    IMAGES is anything that `apply` takes. Only the images' headers are read, unless --deep or --duplicates is
    given. It exits 1 if a file is unreadable.
    """
    for assignment in line["--set"]:
        if not assignment.strip().startswith(("input.", "output.split", "seed")):
            raise click.UsageError(
                f"--set {assignment}: inspect takes the keys of `input`; for others, use plan"
            )
    pipeline = _pipeline_without_output()
    if line["--labels"]:  # so that every image is described
        pipeline.put(("input", "labels", "unlabelled"), "background", "--labels")
    line.apply_to(pipeline)
    config = pipeline.located()

    from cropctl.preflight.inspection import inspect_images
    from cropctl.preflight.label_stats import Tilings

    stats = inspect_images(
        config,
        progress_for(line["--quiet"]),
        Tilings(line["--size"], line["--overlap"]),
        deep=line["--deep"],
        duplicates=line["--duplicates"],
        workers=line["--workers"],
    )
    if line["--json"]:
        print_warnings(stats["warnings"])
        print_json(stats)
    else:
        print_image_stats(stats, quiet=line["--quiet"])
    fails_on_warning = line["--strict"] and bool(stats["warnings"])
    _exit(failed=bool(stats["unreadable"]) or fails_on_warning)


@command(flags.VERIFY)
def verify(line: CommandLine) -> None:
    """Check every file of an output against the checksum that was recorded for it.

    \b
    Examples:
      cropctl verify out/ --repair || cropctl run pipeline.yaml
    """
    from cropctl.dataset.verify import verify
    from cropctl.storage.locations import locate

    verification = verify(locate(line["OUT"], ""), line["--repair"], progress_for(line["--quiet"]))
    print_verification(verification, quiet=line["--quiet"], as_json=line["--json"])
    _exit(failed=bool(verification.problems))


@command()
def schema(line: CommandLine) -> None:
    """Print the JSON Schema of a pipeline file, for editors.

    \b
    Examples:
      cropctl schema > schema.json

    Then start a pipeline file with the line `# yaml-language-server: $schema=schema.json`.
    """
    from cropctl.config.schema import schema_text

    click.echo(schema_text(), nl=False)


COMMANDS = [apply, run, tile, untile, plan, preview, draw, inspect, verify, schema]  # in the help's order


def _refuse_extra_paths(line: CommandLine) -> None:
    """Explains a glob that the shell has expanded, which click would only call an extra argument."""
    extra_paths = click.get_current_context().args
    if extra_paths:
        raise click.UsageError(
            f"IMAGES is one path, but {extra_paths[0]!r} follows {line['IMAGES']!r}; give their folder, or "
            "put the glob in quotes, as in 'photos/*.jpg'"
        )


def _read_pipeline_file(line: CommandLine) -> "RawConfig":
    """Returns the pipeline in the file, as the flags change it."""
    from cropctl.config.raw import RawConfig

    return _changed_by_flags(RawConfig.from_file(line["PIPELINE"]), line)


def _read_pipeline_or_folder(line: CommandLine) -> "RawConfig":
    """As `_read_pipeline_file`, but a dataset's folder or archive stands for a pipeline that repacks it."""
    from cropctl.config.raw import RawConfig
    from cropctl.storage import archive_at
    from cropctl.storage.locations import is_url, locate

    location = locate(line["PIPELINE"], "")
    if not (os.path.isdir(location) or is_url(location) or archive_at(location)):
        return _read_pipeline_file(line)
    pipeline = RawConfig({"input": {"images": line["PIPELINE"]}, "output": {"path": os.devnull}})
    return _changed_by_flags(pipeline, line)


def _changed_by_flags(pipeline: "RawConfig", line: CommandLine) -> "RawConfig":
    line.apply_to(pipeline)
    if line["--ignore"]:
        pipeline.add_ignored(line["--ignore"])
    return pipeline


def _pipeline_without_output() -> "RawConfig":
    """Returns the start of a pipeline for a command that only looks at the input."""
    from cropctl.config.raw import RawConfig

    # Shards hold any labels as they are, so there is no warning about what only some label format would lose.
    return RawConfig({"output": {"path": os.devnull, "format": "webdataset"}})


def _run_from_flags(line: CommandLine, command_step: str | None = None) -> None:
    """Makes a pipeline from the flags alone, and runs or prints it."""
    from cropctl.config.raw import RawConfig

    pipeline = RawConfig({"steps": []})
    line.apply_to(pipeline, command_step)
    if line["--print-pipeline"]:
        _print_pipeline(pipeline)
    else:
        _run_pipeline(pipeline, line)


def _print_pipeline(pipeline: "RawConfig") -> None:
    """Prints the pipeline with its input spelled out, and with its paths as they were typed."""
    from cropctl.config.raw import as_yaml
    from cropctl.sources.attachments import ATTACHMENTS
    from cropctl.sources.inputs import spelled_out_input

    typed = pipeline.checked()
    config = typed.model_copy(update={"input": spelled_out_input(typed, pipeline.located(), ATTACHMENTS)})
    click.echo(as_yaml(config).encode(), nl=False)  # a pipeline file is UTF-8, whatever the console is


def _run_pipeline(pipeline: "RawConfig", line: CommandLine) -> NoReturn:
    """Runs the pipeline as the flags of `RUNNING` say, prints the report, and exits."""
    config = pipeline.located()

    from cropctl.job.report import InputsFailed, RunOptions
    from cropctl.job.run import run_job

    options = RunOptions(
        workers=line["--workers"],
        overwrite=line["--overwrite"],
        rebuild=line["--rebuild"],
        scheduler=line["--scheduler"],
        memory=line["--memory"],
        owns_process=click.get_current_context().obj == OWN_PROCESS,
    )
    try:
        report = run_job(config, options, progress_for(line["--quiet"]))
        verdict = None
    except InputsFailed as error:
        report = error.report
        verdict = error.cause
    print_report(report, verdict, quiet=line["--quiet"], as_json=line["--json"])
    _exit(failed=bool(verdict))


def _exit(*, failed: bool) -> NoReturn:
    click.get_current_context().exit(1 if failed else 0)
