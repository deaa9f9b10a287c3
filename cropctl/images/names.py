"""The tables of image formats: those that cropctl reads, those that it writes, and those that it refuses.

This module imports no library, so a folder can be listed without loading one.
"""

import re
import zlib
from typing import Literal, NamedTuple

from cropctl.errors import InputError

# Formats that cropctl reads


class ImageFormat(NamedTuple):
    """A format that cropctl reads."""

    name: str  # as messages call the format
    reader: str  # "module:name" of a `Reader`, or of what makes one. It is imported on first use
    extensions: tuple[str, ...]  # the usual one first
    signature: re.Pattern[bytes]  # matches the first `FORMAT_SIGNATURE_BYTES` of a file
    extra: str = ""  # that its reader needs


def _format(name: str, reader: str, extensions: str, signature: bytes = b"", extra: str = "") -> ImageFormat:
    return ImageFormat(name, reader, tuple(extensions.split()), re.compile(signature, re.DOTALL), extra)


FORMAT_SIGNATURE_BYTES = 64

TIFF = _format("TIFF", "tiff.volumes:open_tiff", ".tif .tiff .btf .tf8 .svs .qptiff", rb"II[*+]\0|MM\0[*+]")

# The first signature that matches wins. AVIF and HEIC share a container, and differ in its brands.
FORMATS = (
    _format("JPEG", "jpeg:JpegReader", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff"),
    _format("PNG", "png:PngReader", ".png .apng", rb"\x89PNG"),
    TIFF,
    _format("WebP", "webp:WebpReader", ".webp", rb"RIFF.{4}WEBP"),
    _format("BMP", "pillow:BmpReader", ".bmp", rb"BM.{13}\0\0\0"),
    _format("GIF", "pillow:GifReader", ".gif", rb"GIF8[79]a"),
    _format("AVIF", "heif:AvifReader", ".avif", rb".{4}ftyp(?:avi[fs]|m[is]f1(?:.{4})+avi[fs])"),
    _format("HEIC", "heif:HeicReader", ".heic .heif .hif", rb".{4}ftyp(?:he[iv][cxms]|m[is]f1)"),
    _format("JPEG 2000", "jpeg2000:Jpeg2000Reader", ".jp2 .j2k", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    _format("PNM", "pnm:PnmReader", ".ppm .pgm .pbm .pnm", rb"P[1-6](?:\s+\d|\s*#)"),
    _format(".npy file", "npy:open_npy", ".npy", rb"\x93NUMPY"),
)

# NIfTI has its signature further in, or under gzip. It is looked for only if no other matches.
NIFTI = _format("NIfTI file", "nifti:NiftiReader", ".nii", extra="nifti")
NIFTI_GZ = NIFTI._replace(extensions=(".nii.gz",))
NIFTI_EXTENSIONS = NIFTI.extensions + NIFTI_GZ.extensions
NIFTI_SIGNATURE_BYTES = 4096  # enough for the header, however it is packed

InputLayout = Literal["hwc", "chw", "dhw", "dhwc", "cdhw"]  # the order of an .npy array's axes
VOLUME_LAYOUTS = ("dhw", "dhwc", "cdhw")

FRAME_READER = "pillow:FrameReader"  # reads a chosen frame of an animation, whatever its format

# GDAL or OpenSlide reads these, from a path. They go by their names: a MIRAX slide starts as a JPEG does.
VRT = _format("VRT", "gdal_reader:VrtReader", ".vrt", extra="geo")
GDAL_RASTER = _format(
    "raster", "gdal_reader:GdalReader", ".img .ntf .nitf .bil .bip .bsq .hgt .dt0 .dt1 .dt2", extra="geo"
)
SLIDE = _format(
    "slide", "slides:SlideReader", ".ndpi .vms .vmu .mrxs .scn .bif .czi .svslide", extra="slides"
)
PATH_FORMATS = {extension: format for format in (VRT, GDAL_RASTER, SLIDE) for extension in format.extensions}

# A folder listing takes files with these extensions for images. Their content decides among `FORMATS`.
EXTENSIONS = frozenset(extension for format in FORMATS for extension in format.extensions).union(
    PATH_FORMATS, NIFTI_EXTENSIONS
)

# These often lie beside a JPEG or PNG of the same name, as its depth map or its original.
TWIN_EXTENSIONS = frozenset(
    {".svs", ".qptiff", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm", *PATH_FORMATS, *NIFTI_EXTENSIONS}
)


class NeedsPath(InputError):
    """A file's content shows that only GDAL or OpenSlide can read it. Whoever has its path can go on."""

    def __init__(self, cause: str, remedy: str = "", format: ImageFormat = GDAL_RASTER) -> None:
        super().__init__(cause, remedy)
        self.format = format


def extension_by_content(start: bytes) -> str | None:
    """Returns the usual extension of the image that starts with these bytes."""
    for format in FORMATS:
        if format.signature.match(start):
            return format.extensions[0]
    return None


# Formats that cropctl writes

ImageCodec = Literal["png", "jpeg", "webp", "tiff", "npy"]
Codec = Literal[ImageCodec, "nifti"]  # NIfTI is written only where it was read

CODEC_EXTENSIONS = {"png": ".png", "jpeg": ".jpg", "webp": ".webp", "tiff": ".tif", "npy": ".npy"}

BAND_ROWS = 512  # a very large image is written in bands of this height


# Formats that cropctl refuses. The messages are worded to follow the file's name.


class UnreadFormat(NamedTuple):
    """A format that cropctl knows by name or by its first bytes, and does not read."""

    name: str  # follows "is"
    remedy: str

    def error(self) -> InputError:
        return InputError(f"is {self.name}, which cropctl does not read", self.remedy)


_TO_TIFF = "convert it to TIFF or PNG"
_TO_OME = "convert it to OME-TIFF, as QuPath or Bio-Formats' bfconvert does"
_WITH_GDAL = "convert it to GeoTIFF, as gdal_translate does"
_WITH_ITK = "convert it to NIfTI or TIFF, as SimpleITK's ReadImage and WriteImage do"

DICOM = UnreadFormat(
    "DICOM",
    "convert a series to NIfTI with dcm2niix, or a lone image to TIFF with SimpleITK; for a slide, give one "
    "of its files as the path",
)
ZARR = UnreadFormat("Zarr", "convert it to TIFF, as `tifffile.imwrite(NAME, zarr.open(PATH))` does")

# Such a file may be a sound TIFF, but it is then only a preview of the slide.
UNREAD_SLIDES = {
    ".vsi": UnreadFormat("an Olympus VSI slide", _TO_OME),
    ".isyntax": UnreadFormat("a Philips iSyntax slide", _TO_OME),
}

_ENDINGS = {
    DICOM: ".dcm .dicom",
    ZARR: ".zarr",
    UnreadFormat("NRRD", _WITH_ITK): ".nrrd",
    UnreadFormat("MetaImage", _WITH_ITK): ".mha .mhd",
    UnreadFormat("OpenEXR", _TO_TIFF): ".exr",
    UnreadFormat("JPEG XL", _TO_TIFF): ".jxl",
    UnreadFormat("FITS", _TO_TIFF): ".fits .fit",
    UnreadFormat("a raw photo", "develop it to TIFF or PNG"): (
        ".cr2 .cr3 .crw .nef .arw .dng .orf .rw2 .raf .pef .srw"
    ),
    UnreadFormat("a microscope's own format", _TO_OME): ".nd2 .lif .lsm .oib .ims",
    UnreadFormat("an ECW or MrSID raster", _WITH_GDAL): ".ecw .sid",
    UnreadFormat("an image format", _TO_TIFF): ".hdr .pfm .pam .jpx .jpf .psd .tga .dds .pcx .qoi .raw",
    **{format: ending for ending, format in UNREAD_SLIDES.items()},
}
UNREAD_FORMATS = {ending: format for format, endings in _ENDINGS.items() for ending in endings.split()}

UNREAD_SIGNATURE_BYTES = 512  # enough for `unread_format_by_content`

_DICOM_SLIDE_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"  # VL Whole Slide Microscopy Image Storage
GZIP_SIGNATURE = b"\x1f\x8b"
_LONGEST_NIFTI_HEADER = 544  # of version 2, with the flag for extensions
# NIfTI-1 ends its header with the magic word. NIfTI-2 has the word after the header's size.
_NIFTI_MAGIC = re.compile(rb".{344}n[+i]1\0|.{4}n[+i]2\0", re.DOTALL)


def unread_format_by_content(start: bytes) -> UnreadFormat | None:
    """Recognises DICOM, whose free first 128 bytes often look like a TIFF's."""
    return DICOM if start[128:132] == b"DICM" else None


def unpacked_start(start: bytes) -> bytes:
    """Returns enough of a file for a NIfTI header, from under any gzip. It is empty if that is damaged."""
    if not start.startswith(GZIP_SIGNATURE):
        return start[:_LONGEST_NIFTI_HEADER]
    try:
        return zlib.decompressobj(wbits=31).decompress(start, _LONGEST_NIFTI_HEADER)
    except zlib.error:
        return b""


def nifti_format(start: bytes) -> ImageFormat | None:
    """Returns the format of a file that starts with these bytes, if it is NIfTI."""
    if not _NIFTI_MAGIC.match(unpacked_start(start)):
        return None
    return NIFTI_GZ if start.startswith(GZIP_SIGNATURE) else NIFTI


def unknown_format_error(start: bytes) -> InputError:
    """Returns the error for a file that starts with these bytes, which match no signature of `FORMATS`."""
    unread = unread_format_by_content(start)
    if unread is DICOM and _DICOM_SLIDE_CLASS in start:
        return slide_needs_path("DICOM")
    if unread:
        return unread.error()
    if not start:
        return InputError("is empty", "copy it again or remove it")
    if start.startswith(b"version https://git-lfs"):
        return InputError("is a Git LFS pointer, not an image", "run `git lfs pull`")
    names = [format.name.removesuffix(" file") for format in (*FORMATS, NIFTI)]
    return InputError(
        f"is not an image that cropctl reads (it starts with {start[:12]!r})",
        f"remove it, or convert it to {', '.join(names[:-1])} or {names[-1]}",
    )


def slide_needs_path(make: str) -> NeedsPath:
    return NeedsPath(f"is a {make} slide", _TO_OME, SLIDE)
