"""Warns of what lies among the inputs and is not read, or is read but cannot follow the steps."""

from itertools import chain

from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.warnings import WarningKind
from cropctl.images.names import EXTENSIONS
from cropctl.sources.providers.base import Search
from cropctl.sources.source import CLASS_MEMBER, Source

UNREAD_IMAGES = WarningKind(
    "unread_images",
    "images in a format that cropctl does not read are left out; "
    "convert them to TIFF or PNG, or move them away",
)
UNREAD_ARCHIVES = WarningKind(
    "unread_archives",
    "archives and Parquet files among the images are not opened; give one as the images, or move them away",
)
CAPTIONS = WarningKind(
    "captions_left_out",
    "captions or metadata beside the images do not reach the output; read them with --captions or "
    "--table, give them as --labels if they are labels, or name only the images with a glob",
)
DANGLING_LINKS = WarningKind(
    "dangling_links", "links in the input lead nowhere; mount or restore what they point to, or delete them"
)
UNCUT_MEMBERS = WarningKind(
    "uncut_members",
    "a sample in a tar or Parquet has a further picture, which is copied whole and not cut with the image; "
    "name it KEY.mask.png or KEY.pair.png, or its column `mask` or `pair`",
)
MEMBERS_LEFT_OUT = WarningKind(
    "members_left_out",
    "this output format has no room for the captions and other members of a tar's sample; "
    "use `format: webdataset`",
)

_IMAGES = (
    ".dcm .dicom .nii .nii.gz .nrrd .mha .mhd .exr .hdr .pfm .pam .jxl .jpx .jpf .psd .tga .dds .pcx "
    ".qoi .fits .fit .cr2 .cr3 .crw .nef .arw .dng .orf .rw2 .raf .pef .srw .raw "
    ".ndpi .scn .mrxs .vms .vsi .bif .czi .nd2 .lif .lsm .oib .ims .qptiff .ecw .sid .ntf .nitf .img .vrt"
)
_ARCHIVES = ".zip .7z .rar .gz .bz2 .xz .zst .parquet .arrow .tfrecord .npz .h5 .hdf5"
_KINDS = dict.fromkeys(_ARCHIVES.split(), UNREAD_ARCHIVES) | dict.fromkeys(_IMAGES.split(), UNREAD_IMAGES)
_CAPTION_FILES = (".txt", ".caption")
_METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def warn_of_leftovers(search: Search, sources: Table[Source]) -> None:
    """Goes through the listings for the files that no source uses."""
    inputs, warnings = search.inputs, search.warnings
    read_elsewhere = set()
    for folder, entry in filter(None, (inputs.box_file, inputs.table)):
        read_elsewhere.add(f"{folder.location}/{entry.name}")
    if labels := inputs.labels:
        for entry in chain(labels.labels, *labels.class_files):
            read_elsewhere.add(f"{labels.folder.location.rstrip('/')}/{entry.name}")
    for root in {listing.where: root for root, listing in reversed(inputs.listings.items())}.values():
        listing, show = inputs.listings[root], inputs.roots[root].show
        holds_images = root == "images" and not (listing.is_one_file or listing.is_cropctl_output)
        for name, _, version, _ in listing.rows():
            if extension_of(name) in EXTENSIONS or listing.is_one_file or listing.why_ignored(name):
                continue
            if name.endswith(".tar") or name in search.read_files:
                continue
            if version == 0:
                warnings.add(DANGLING_LINKS, show(name))
            elif holds_images and f"{listing.folder.location}/{name}" not in read_elsewhere:
                is_caption = extension_of(name) == search.config.input.caption_extension
                if not is_caption and (kind := _kind_of_leftover(name, sources)):
                    warnings.add(kind, show(name))


def _kind_of_leftover(name: str, sources: Table[Source]) -> WarningKind | None:
    stem, extension = stem_of(name), extension_of(name)
    if name.rpartition("/")[2].lower() in _METADATA_FILES:
        return CAPTIONS
    if extension in _CAPTION_FILES:  # a.txt or a.jpg.txt
        return CAPTIONS if sources.get(stem) or sources.get(stem_of(stem)) else None
    if extension_of(stem) == ".tar":
        return None  # the providers deal with it
    return _KINDS.get(extension_of(stem) + extension) or _KINDS.get(extension)


def warn_of_extras(search: Search, source: Source) -> None:
    """Looks at the members of a tar's sample that are neither its image, its mask nor its pair."""
    output, members = search.config.output, source.extras.keys() - {CLASS_MEMBER}
    for member in members:
        shown = search.inputs.roots["images"].show_picture(source.extras[member], f"{source.key}.{member}")
        if not output.writer.holds_extras:
            search.ignored[f"members of tars that {output.format} cannot hold"] += 1
            search.warnings.add(
                MEMBERS_LEFT_OUT, shown, member != "json"
            )  # most tools write one for every sample
        elif search.config.steps and not source.tiles and extension_of(f".{member}") in EXTENSIONS:
            search.warnings.add(UNCUT_MEMBERS, shown)
