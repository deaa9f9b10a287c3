# STUB
from cropctl.images.names import UNREAD_SIGNATURE_BYTES as SIGNATURE_BYTES
from cropctl.images.names import UNREAD_FORMATS as UNREAD_FORMATS
from cropctl.images.names import ZARR as ZARR
from cropctl.images.names import unread_format_by_content as unread_format_by_content

__all__ = ["SIGNATURE_BYTES", "UNREAD_FORMATS", "ZARR", "unread_format_by_content"]
