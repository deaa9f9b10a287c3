"""The table of image formats. It imports no library, so a folder can be listed without loading one."""

import re
from typing import Literal, NamedTuple


class ImageFormat(NamedTuple):
    """A format that cropctl reads."""

    name: str  # as messages call it
    reader: str  # "module:Class" in this package; it is imported when the first such file is met
    extensions: str  # with spaces between them
    signature: bytes  # a regular expression for the first 64 bytes of a file

    @property
    def extension(self) -> str:
        """The usual one."""
        return self.extensions.partition(" ")[0]


# The first signature that matches wins. AVIF and HEIC share a container, and differ in its brands.
FORMATS = (
    ImageFormat("JPEG", "jpeg:JpegReader", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff"),
    ImageFormat("PNG", "png:PngReader", ".png .apng", rb"\x89PNG"),
    ImageFormat("TIFF", "tiff:TiffReader", ".tif .tiff .btf .tf8 .svs .qptiff", rb"II[*+]\0|MM\0[*+]"),
    ImageFormat("WebP", "webp:WebpReader", ".webp", rb"RIFF.{4}WEBP"),
    ImageFormat("BMP", "bmp:BmpReader", ".bmp", rb"BM.{13}\0\0\0"),
    ImageFormat("GIF", "gif:GifReader", ".gif", rb"GIF8[79]a"),
    ImageFormat("AVIF", "avif:AvifReader", ".avif", rb".{4}ftyp(?:avi[fs]|m[is]f1(?:.{4})+avi[fs])"),
    ImageFormat("HEIC", "heic:HeicReader", ".heic .heif .hif", rb".{4}ftyp(?:he[iv][cxms]|m[is]f1)"),
    ImageFormat("JPEG 2000", "jpeg2000:Jpeg2000Reader", ".jp2 .j2k", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    ImageFormat("PNM", "pnm:PnmReader", ".ppm .pgm .pbm .pnm", rb"P[1-6](?:\s+\d|\s*#)"),
    ImageFormat(".npy file", "npy:NpyReader", ".npy", rb"\x93NUMPY"),
)

# A folder listing takes files with these extensions for images. Their content decides how they are read.
EXTENSIONS = frozenset(extension for format in FORMATS for extension in format.extensions.split())

# These often lie beside a JPEG or PNG of the same name, as its depth map or its original.
TWIN_EXTENSIONS = frozenset({".svs", ".qptiff", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"})

Codec = Literal["png", "jpeg", "webp", "tiff", "npy"]  # the formats that cropctl writes

BAND_ROWS = 512  # a very large image is written in bands of this height

EXTENSION_OF_CODEC = {"png": ".png", "jpeg": ".jpg", "webp": ".webp", "tiff": ".tif", "npy": ".npy"}


def extension_by_content(start: bytes) -> str | None:
    """The usual extension of the image that starts with these bytes."""
    formats = (format for format in FORMATS if re.match(format.signature, start, re.DOTALL))
    return next((format.extension for format in formats), None)


def extension(codec: Codec) -> str:
    return EXTENSION_OF_CODEC[codec]


# Such a file may be a sound JPEG or TIFF, but it is then only a preview of the slide.
OTHER_SLIDES = {
    ".mrxs": "MIRAX",
    ".vsi": "Olympus VSI",
    ".czi": "Zeiss CZI",
    ".isyntax": "Philips iSyntax",
    ".ndpi": "Hamamatsu NDPI",
    ".vms": "Hamamatsu VMS",
    ".scn": "Leica SCN",
    ".bif": "Ventana BIF",
}


def slide_refusal(kind: str) -> str:
    return (
        f"is a slide of the kind {kind}, which cropctl cannot read rightly; "
        "convert it to OME-TIFF, as QuPath or Bio-Formats' bfconvert does"
    )
