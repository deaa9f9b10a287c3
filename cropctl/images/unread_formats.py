"""Image formats that cropctl knows by name or by their first bytes, and does not read."""

import re
import zlib
from typing import NamedTuple

from cropctl.images.names import OTHER_SLIDES

SIGNATURE_BYTES = 512  # enough for `unread_format_by_content`


class UnreadFormat(NamedTuple):
    name: str  # follows "is"
    way_out: str

    @property
    def refusal(self) -> str:
        """Worded to follow the file's name."""
        return f"is {self.name}, which cropctl does not read; {self.way_out}"


_TO_TIFF = "convert it to TIFF or PNG"
_TO_OME = "convert it to OME-TIFF, as QuPath or Bio-Formats' bfconvert does"
_WITH_GDAL = "convert it to GeoTIFF, as gdal_translate does"
_WITH_ITK = "convert it to TIFF, as SimpleITK's ReadImage and WriteImage do"

DICOM = UnreadFormat("DICOM", _WITH_ITK)
NIFTI = UnreadFormat("NIfTI", _WITH_ITK)
ZARR = UnreadFormat("Zarr", "save its array as TIFF, as tifffile's imwrite does")

_ENDINGS = {
    DICOM: ".dcm .dicom",
    NIFTI: ".nii .nii.gz",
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
    UnreadFormat("a raster format other than GeoTIFF", _WITH_GDAL): ".ecw .sid .ntf .nitf .img .vrt",
    UnreadFormat("an image format", _TO_TIFF): ".hdr .pfm .pam .jpx .jpf .psd .tga .dds .pcx .qoi .raw",
    **{UnreadFormat(f"a slide of the kind {kind}", _TO_OME): ending for ending, kind in OTHER_SLIDES.items()},
}
UNREAD_FORMATS = {ending: format for format, endings in _ENDINGS.items() for ending in endings.split()}

# NIfTI-1 ends its header with the magic word. NIfTI-2 has it after the header's size.
_NIFTI_MAGIC = re.compile(rb".{344}n[+i]1\0|.{4}n[+i]2\0", re.DOTALL)


def unread_format_by_content(start: bytes) -> UnreadFormat | None:
    """Recognises DICOM, whose free first 128 bytes often look like a TIFF's, and NIfTI."""
    if start[128:132] == b"DICM":
        return DICOM
    if start.startswith(b"\x1f\x8b"):
        try:
            start = zlib.decompressobj(wbits=31).decompress(start, SIGNATURE_BYTES)
        except zlib.error:
            return None
    if _NIFTI_MAGIC.match(start):
        return NIFTI
    return None
