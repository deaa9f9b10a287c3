"""Asks each recogniser, decides among the readings, and writes the result into the pipeline."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cropctl.config.key_types import SplitGroups
from cropctl.config.keys import Config, InputConfig
from cropctl.core.findings import Findings
from cropctl.core.names import extension_of
from cropctl.core.progress import advance_silently
from cropctl.errors import Choice, NeedsChoice, PipelineError
from cropctl.sources.layouts import by_appearance, captions, classes, companions, dates, labels, tables
from cropctl.sources.layouts.band_marks import masks_among_bands, nnunet_name, stop_for_bands
from cropctl.sources.layouts.download import PATH_KEYS, Download, Reading
from cropctl.sources.layouts.leftovers import check_leftovers
from cropctl.sources.layouts.words import common_folder, is_held_out, lies_in, parts_of, splits_in
from cropctl.storage.globs import WILDCARD, escaped
from cropctl.storage.listing import IgnoredFiles, Listing, list_location
from cropctl.storage.locations import path_within

Recogniser = Callable[[Download], list[Reading]]

# The first of these that finds masks or pairs also tells which pictures are the images.
COMPANION_RECOGNISERS: list[Recogniser] = [
    masks_among_bands,
    dates.with_masks,
    companions.in_folders,
    companions.by_names,
    companions.by_extensions,
    dates.without_masks,
    by_appearance.find_companions,
]
# After those and the labels, each of these is asked in turn.
RECOGNISERS: list[Recogniser] = [
    tables.find_tables,
    captions.find_captions,
    tables.find_sidecars,
    classes.find_classes,
]

_ANNOTATIONS = ("masks", "pairs", "labels")


class Layout(NamedTuple):
    """A pipeline, with the keys that were recognised in its input."""

    typed: Config  # as the user gave it, by which a rerun knows its output
    config: Config  # spelled out
    listing: Listing  # of the path that the user gave
    findings: Findings


def recognise_layout(
    typed: Config, listing: Listing, attached_endings: Collection[str], may_stop: bool
) -> Layout:
    """Works out the keys that the user has not given. Raises `NeedsChoice` if there are two readings.

    A glob, one image and a cropctl output are read as they are.
    """
    config = _with_run_lengths_painted(typed)
    is_tar = listing.is_one_file and extension_of(listing.where) == ".tar"
    if listing.is_cropctl_output or config.stored_join or (listing.is_one_file and not is_tar):
        return Layout(typed, config, listing, Findings())
    download = _tar_as_folder(config, attached_endings, may_stop) if is_tar else None
    if not download:
        listing.ignore(config.input.ignore)
        download = Download(config, listing, attached_endings)
        if name := nnunet_name(download):
            config = _with_keys(config, {"name": name})
            download = Download(config, listing, attached_endings)
            download.findings.choose(f"the images are named {name}, as nnU-Net's are")
        if not (listing.is_whole_folder or is_tar):
            stop_for_bands(download, may_stop)
            return Layout(typed, config, listing, download.findings)
        if download.pictures:
            _read(download, may_stop)
        else:
            _settle(download, captions.find_captions_in_tars(download))
    _say_what_was_read(download)
    return Layout(typed, _spelled_out(download), download.listing, download.findings)


def _with_run_lengths_painted(config: Config) -> Config:
    """A table that is given as the masks holds run lengths. They are labels, from which masks are painted."""
    masks = config.input.masks
    if not (masks and extension_of(masks.path) == ".csv"):
        return config
    given = config.input.labels
    if given and (given.trace or given.path not in (None, masks.path)):
        raise PipelineError(
            "run lengths are read as labels and then painted, so the job cannot have other labels",
            "leave out --labels, or make the masks in a run of their own",
        )
    return _with_keys(config, {"masks.path": None, "masks.paint": "classes", "labels.path": masks.path})


def _tar_as_folder(config: Config, attached_endings: Collection[str], may_stop: bool) -> Download | None:
    """Returns the download in a tar, unless the tar is a WebDataset or holds nothing but images."""
    listing = None
    with suppress(PipelineError):  # the reader of WebDataset says what is wrong
        listing = list_location(f"{config.input.images}/**", config.output.path, advance_silently)
    if not listing:
        return None
    listing.ignore(config.input.ignore)
    download = Download(config, listing, attached_endings)
    for group in download.pictures.values():
        others = [other for other in download.others if other.folder == group.folder]
        keys = [name.partition(".")[0] for member in (group, *others) for name in member.names]
        if len(set(keys)) * 3 <= len(keys) * 2:  # most samples have several members
            return None
    if not download.pictures:
        return None
    _read(download, may_stop)
    if not download.keys:
        return None
    download.keys["images"] = download.keys.get("images") or "**"
    return download


def _read(download: Download, may_stop: bool) -> None:
    stop_for_bands(download, may_stop)
    found = _find_companions(download)
    _settle_annotations(download, found, labels.find_labels(download))
    _set_images_apart(download, found)
    for recognise in RECOGNISERS:
        _settle(download, recognise(download))
    if "images" not in download.keys and _may_narrow_images(download):
        download.keys["images"] = common_folder(download.image_folders)
    check_leftovers(download, _images_root(download), may_stop)


# --- Deciding ---


def _settle(download: Download, readings: Sequence[Reading]) -> None:
    """Accepts the one reading that there is, unless the user has decided otherwise."""
    if not readings:
        return
    kind = readings[0].kind
    if download.ignores(kind) or download.given("table.path" if kind == "table" else kind):
        for reading in readings:
            download.claim(reading.claims)
    elif len(readings) > 1:
        raise _several_readings(download, readings)
    else:
        download.accept(readings[0])


def _find_companions(download: Download) -> list[Reading]:
    """Returns the readings of masks and pairs, and settles which folders hold the images."""
    found: list[Reading] = []
    for recognise in COMPANION_RECOGNISERS:
        found = recognise(download)
        if found:
            break
    for kind in ("masks", "pairs"):
        path = download.given(f"{kind}.path")
        is_inside = path and path_within(download.listing.folder.location, path) is not None
        if is_inside and not any(_is_given(download, reading) for reading in found if reading.kind == kind):
            return []  # the user's own arrangement counts on the images' path as it is
    if found:
        download.image_folders = companions.images_of(download, found)
    elif unpaired := set(companions.unpaired_masks(download)):
        download.image_folders = [folder for folder in download.pictures if folder not in unpaired]
    return found


def _is_given(download: Download, reading: Reading) -> bool:
    key = f"{reading.kind}.path"
    if key not in reading.keys:
        return False
    return bool(download.given(key) == download.location_of(reading.keys[key]))


def _settle_annotations(download: Download, found: Sequence[Reading], of_labels: Sequence[Reading]) -> None:
    """Accepts masks, pairs or labels. The user's choice of one of them is a choice against the others."""
    readings = [*of_labels, *found]
    given = [kind for kind in _ANNOTATIONS if download.given(f"{kind}.path")]
    later_dates = [reading for reading in found if isinstance(reading, dates.LaterDate)]
    if given:
        chosen = []
        for kind in given:
            named = [reading for reading in found if reading.kind == kind and _is_given(download, reading)]
            name = download.given(f"{kind}.name")
            of_that_name = [reading for reading in named if reading.keys.get(f"{kind}.name") == name]
            chosen += (of_that_name or named)[:1]
    else:
        chosen = [reading for reading in readings if _is_wanted(download, reading)]
        chosen = [reading for reading in chosen if reading not in later_dates]
        major = [reading for reading in chosen if not reading.is_minor]
        if major:
            chosen = major
        if len(chosen) > 1:
            raise _several_readings(download, chosen)
    if "pairs" not in given and not download.ignores("pairs"):
        chosen += later_dates
    for reading in readings:
        if reading in chosen:
            download.accept(reading)
        elif reading.kind in given or reading.kind == "classes":
            download.claim(reading.claims)
        else:
            download.leave_out(reading)
    if of_labels and not (download.has_read("labels") or download.given("labels")):
        download.keys["ignore"] = ["labels"]  # or those that lie beside the images would stop the job


def _is_wanted(download: Download, reading: Reading) -> bool:
    if download.ignores(reading.kind):
        return False
    # `paint` makes the masks from the labels, and `trace` the labels from the masks.
    if reading.kind == "masks" and download.given("masks.paint"):
        return False
    if reading.kind == "labels" and download.given("labels.trace"):
        return False
    format = download.given("labels.format")
    if format and reading.kind == "labels":
        return bool(reading.keys.get("labels.format", format) == format)
    return True


def _several_readings(download: Download, readings: Sequence[Reading]) -> NeedsChoice:
    """Returns the stop that gives the keys of each reading, where they set it apart from the others."""
    choices = []
    for reading in readings:
        rivals = [other for other in readings if other.kind == reading.kind]
        has_own_images = any(other.keys.get("images") != reading.keys.get("images") for other in rivals)
        keys = {}
        for key, value in reading.keys.items():
            if key in ("images", "name") and not has_own_images:
                continue
            if key in PATH_KEYS:
                keys[key] = download.shown(value[0] if isinstance(value, list) else value)
            elif not download.given(key) or key == "ignore":
                keys[key] = value
        what = reading.what
        if has_own_images:
            what += f", for the images in {reading.keys['images']}"
        choices.append(Choice(f"for {what}", keys))
    return NeedsChoice(f"{download.listing.where} can be read in {len(choices)} ways", choices)


# --- Which pictures are the images ---


def _set_images_apart(download: Download, found: Sequence[Reading]) -> None:
    """Keeps from the images the masks that are not read, and the splits that have none."""
    ignored = download.keys.setdefault("ignore", [])
    chosen = [reading for reading in download.accepted if reading.image_roots]
    if chosen:
        ignored += _leave_out_splits_without(download, chosen[0])
    elif len(download.image_folders) < len(download.pictures) or found:
        download.keys["images"] = common_folder(download.image_folders)
    else:
        return
    for reading in found:
        shares_chosen_folders = any(reading.claims == other.claims for other in chosen if other.claims)
        if reading not in chosen and not shares_chosen_folders:
            ignored += reading.patterns
            if not chosen and "name" in reading.keys and not reading.claims:
                download.keys["name"] = reading.keys["name"]
    images = set(download.image_folders)
    for folder, group in download.pictures.items():
        if folder in images or download.is_claimed(group) or not folder:
            continue
        if folder in download.folders_above_images:
            ignored.append(f"/{escaped(folder)}/*.*")
        else:
            ignored.append(f"/{escaped(folder)}/")


def _leave_out_splits_without(download: Download, reading: Reading) -> list[str]:
    """Counts the images of held-out splits without masks or pairs. Returns the patterns that ignore them."""
    paths = reading.folders or reading.image_roots
    with_companions = {split for path in paths for split in splits_in(path)}
    for root in reading.image_roots:
        with_companions |= splits_in(root)
    patterns = set()
    for folder in download.image_folders:
        if not is_held_out(folder) or splits_in(folder) & with_companions:
            continue
        parts = parts_of(folder)
        depth = next(depth for depth, part in enumerate(parts, 1) if splits_in(part))
        split_folder = "/".join(parts[:depth])
        patterns.add(f"/{escaped(split_folder)}/")
        what = f"images in {split_folder}, for which there are no {reading.kind}"
        download.findings.leave_out(what, download.pictures[folder].count)
    return sorted(patterns)


def _may_narrow_images(download: Download) -> bool:
    """True if the images' own folder may stand for the download, so that keys do not start with it."""
    output = download.config.output
    has_files = any(reading.keys.keys() & {"labels.path", "table.path"} for reading in download.accepted)
    groups_by_pattern = isinstance(output.split_by, SplitGroups) and output.split_by.pattern
    counts_on_paths = output.split == "folders" or groups_by_pattern or download.has_rule_for_classes
    is_given = download.has_given_annotations or download.given("table.path")
    return has_files and not (counts_on_paths or is_given)


def _images_root(download: Download) -> str:
    """Returns the folder from which the job's listing names the images."""
    parts: list[str] = []
    for part in parts_of(download.keys.get("images", "")):
        if WILDCARD.search(part) and "/".join([*parts, part]) not in download.folders_above_images:
            break
        parts.append(part)
    return "/".join(parts)


# --- The result ---


def _say_what_was_read(download: Download) -> None:
    if not download.accepted:
        return
    images = download.keys.get("images", "").removesuffix("**")
    where = f" in {images}" if images else ""
    if "name" in download.keys and not download.given("name"):
        where += f" named {download.keys['name']}"
    parts = " and ".join(reading.what for reading in download.accepted)
    download.findings.choose(f"read as images{where}, with {parts} (--print-pipeline shows the keys)")


def _spelled_out(download: Download) -> Config:
    keys = {}
    for key, value in download.keys.items():
        if key == "table.path":
            value = [download.location_of(path) for path in value]
        elif key in PATH_KEYS:
            value = download.location_of(value)
        if key == "images" or not download.given(key):
            keys[key] = value
    if not keys and "ignore" not in download.keys:
        return download.config
    keys["ignore"] = _ignored_in_images(download)
    return _with_keys(download.config, keys)


def _ignored_in_images(download: Download) -> list[str]:
    """Returns `input.ignore` for the folder that the job lists, without the words for files outside it."""
    root = _images_root(download)
    images = download.keys.get("images", "")
    part = None
    words = []
    for word in dict.fromkeys((*download.config.input.ignore, *download.keys.get("ignore", ()))):
        is_users = word in download.config.input.ignore
        ignored = IgnoredFiles([word])
        if not ignored or (is_users and not (images and ignored.matches_any(download.listing))):
            words.append(word)
            continue
        if root and ignored.is_anchored:
            if not lies_in(word.strip("/"), root):
                continue
            word = word.removeprefix("/")[len(root) :]
        part = part or download.listing.part(download.location_of(images), None)
        if part and IgnoredFiles([word]).matches_any(part):
            words.append(word)
    return words


def _with_keys(config: Config, keys: Mapping[str, Any]) -> Config:
    """Returns the pipeline with these keys of `input`. None removes a key."""
    settings = config.input.settings()
    for key, value in keys.items():
        section, _, name = key.rpartition(".")
        inner = settings.setdefault(section, {}) if section else settings
        if value is None:
            del inner[name]
        else:
            inner[name] = value
    return config.model_copy(update={"input": InputConfig.model_validate(settings)})
