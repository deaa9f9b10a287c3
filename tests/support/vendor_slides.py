"""Writes small slides in the layouts of several vendors, with just what OpenSlide needs to open them.

Each function takes a path and RGB levels, the full size first. Pixels measure 0.25 µm.
"""

import io
import struct
from itertools import accumulate
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

TILE = 64
_TILED = {"tile": (TILE, TILE), "photometric": "rgb", "metadata": None}
_RESOLUTION = {"resolution": (40_000, 40_000), "resolutionunit": "CENTIMETER"}


def _encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def _with_restarts(pixels):
    """Hamamatsu's tiles are the stretches between a JPEG's restart markers."""
    return _encoded(pixels, quality=90, subsampling=0, restart_marker_blocks=4)


def _tiles(pixels):
    for top in range(0, pixels.shape[0], TILE):
        for left in range(0, pixels.shape[1], TILE):
            yield top // TILE, left // TILE, pixels[top : top + TILE, left : left + TILE]


def write_ndpi(path, levels):
    with tifffile.TiffWriter(path) as writer:
        for level in levels:
            lens = 40 * level.shape[1] / levels[0].shape[1]
            tags = [(65420, "I", 1, 1), (65421, "f", 1, lens), (65424, "i", 1, 0), (271, "s", 0, "Hamamatsu")]
            writer.write(
                iter([_with_restarts(level)]),
                shape=level.shape,
                dtype=level.dtype,
                compression="jpeg",
                subsampling=(1, 1),
                rowsperstrip=len(level),
                metadata=None,
                extratags=tags,
                **_RESOLUTION,
            )
    # NDPI's offsets have 64 bits, and the high halves of the tags' values follow each directory.
    data = bytearray(Path(path).read_bytes())
    with tifffile.TiffFile(path, is_ndpi=False) as tiff:
        directories = [data[page.offset :][: 2 + 12 * len(page.tags)] for page in tiff.pages]
    pointer = 4
    for directory in directories:
        struct.pack_into("<Q", data, pointer, len(data))
        data += directory
        pointer = len(data)
        data += bytes(8 + 4 * (len(directory) // 12))
    Path(path).write_bytes(data)


def write_vms(path, levels):
    """The full size lies in two JPEGs, side by side."""
    path = Path(path)
    height, width, _ = levels[0].shape
    files = {
        "ImageFile": _with_restarts(levels[0][:, : width // 2]),
        "ImageFile(1,0)": _with_restarts(levels[0][:, width // 2 :]),
        "MapFile": _with_restarts(levels[-1]),
        "MacroImage": _encoded(levels[-1]),
    }
    lines = ["[Virtual Microscope Specimen]", "NoLayers=1", "NoJpegColumns=2", "NoJpegRows=1"]
    lines += [f"PhysicalWidth={width * 250}", f"PhysicalHeight={height * 250}"]
    for number, (key, data) in enumerate(files.items()):
        path.with_name(f"{path.stem}_{number}.jpg").write_bytes(data)
        lines.append(f"{key}={path.stem}_{number}.jpg")
    path.write_text("\r\n".join(lines), newline="")


def write_scn(path, levels, corner=(128, 64)):
    """The scan lies at this (x, y) of a larger glass, whose macro image comes first in the file."""
    height, width, _ = levels[0].shape
    glass = f'sizeX="{(width + 256) * 250}" sizeY="{(height + 256) * 250}"'
    place = f'sizeX="{width * 250}" sizeY="{height * 250}"'
    place += f' offsetX="{corner[0] * 250}" offsetY="{corner[1] * 250}"'

    def image(view, pages):
        sizes = [f'<dimension sizeX="{p.shape[1]}" sizeY="{p.shape[0]}" ifd="{n}"/>' for n, p in pages]
        return (
            f"<image><pixels>{''.join(sizes)}</pixels><view {view}/><scanSettings><objectiveSettings>"
            "<objective>40</objective></objectiveSettings><illuminationSettings>"
            "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
        )

    macro = np.zeros((TILE, TILE, 3), np.uint8)
    images = image(f'{glass} offsetX="0" offsetY="0"', [(0, macro)]) + image(place, enumerate(levels, 1))
    xml = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f"<collection {glass}>{images}</collection></scn>"
    )
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        writer.write(macro, description=xml, **_TILED)
        for level in levels:
            writer.write(level, **_TILED, **_RESOLUTION)


def write_bif(path, levels, profile=None):
    """A label comes first in the file."""
    xmp = b'<iScan Magnification="40" ScanRes="0.25"/>'
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        options = {"description": "Label Image", "software": "ScanOutputManager", "metadata": None}
        writer.write(np.zeros((32, 32, 3), np.uint8), extratags=[(700, "B", len(xmp), xmp)], **options)
        for number, level in enumerate(levels):
            description = f"level={number} mag={40 * level.shape[1] / levels[0].shape[1]} quality=90"
            writer.write(level, description=description, iccprofile=profile, **_TILED)


def write_trestle(path, levels):
    """Its tiles overlap by an eighth."""
    overlaps = " ".join(f"{8 * level.shape[1] // levels[0].shape[1]}" for level in levels for _ in "xy")
    description = f"Background Color=ffffff;Objective Power=40;OverlapsXY= {overlaps}"
    with tifffile.TiffWriter(path) as writer:
        for level in levels:
            writer.write(
                level, description=description, software="MedScan", resolution=(0.25, 0.25), **_TILED
            )


def write_philips(path, levels):
    """The second tile is left out, as blank ones are."""

    def attribute(name, content):
        return f'<Attribute Name="{name}">{content}</Attribute>'

    def spacing(level):
        millimetres = 0.00025 * levels[0].shape[1] / level.shape[1]
        return attribute("DICOM_PIXEL_SPACING", f'"{millimetres}" "{millimetres}"')

    sequence = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(level)}</DataObject>' for level in levels
    )
    image = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacing(levels[0])
    image += attribute("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", f"<Array>{sequence}</Array>")
    images = f'<Array><DataObject ObjectType="DPScannedImage">{image}</DataObject></Array>'
    xml = f'<DataObject ObjectType="DPUfsImport">{attribute("PIM_DP_SCANNED_IMAGES", images)}</DataObject>'
    with tifffile.TiffWriter(path) as writer:
        tiles = (None if (row, column) == (0, 1) else tile for row, column, tile in _tiles(levels[0]))
        options = {"description": xml, "software": "Philips DP v1.0", "compression": "zlib"}
        writer.write(tiles, shape=levels[0].shape, dtype=np.uint8, **options, **_TILED)
        for level in levels[1:]:
            writer.write(level, subfiletype=1, **_TILED)


def write_mirax(path, levels):
    """Each level halves the last. The first row and column were not scanned, nor was one further tile."""
    path = Path(path)
    path.write_bytes(_encoded(levels[-1]))  # a preview
    folder = path.with_suffix("")
    folder.mkdir(exist_ok=True)
    down, across = (side // TILE for side in levels[0].shape[:2])
    lines = ["[GENERAL]", "SLIDE_VERSION=1.9", "SLIDE_ID=id", "OBJECTIVE_MAGNIFICATION=40"]
    lines += [f"IMAGENUMBER_X={across}", f"IMAGENUMBER_Y={down}", "[DATAFILE]", "FILE_COUNT=1"]
    lines += [
        "FILE_0=Data0000.dat",
        "[HIERARCHICAL]",
        "HIER_COUNT=1",
        "NONHIER_COUNT=0",
        "INDEXFILE=Index.dat",
    ]
    lines += ["HIER_0_NAME=Slide zoom level", f"HIER_0_COUNT={len(levels)}"]
    lines += [f"HIER_0_VAL_{number}_SECTION=LEVEL{number}" for number in range(len(levels))]

    data = b""
    index = bytearray(b"01.02id" + struct.pack("<2i", 15, 0) + bytes(4 * len(levels)))
    for number, level in enumerate(levels):
        lines += [f"[LEVEL{number}]", f"IMAGE_CONCAT_FACTOR={min(number, 1)}", "OVERLAP_X=0", "OVERLAP_Y=0"]
        lines += [f"MICROMETER_PER_PIXEL_{axis}={0.25 * 2**number}" for axis in "XY"]
        lines += [f"DIGITIZER_{side}={TILE}" for side in ("WIDTH", "HEIGHT")]
        lines += [f"IMAGE_FILL_COLOR_BGR={0xF0F1F2}", "IMAGE_FORMAT=PNG"]
        records = []
        for row, column, tile in _tiles(level):
            if number or (row and column and (row, column) != (2, 2)):
                png = _encoded(tile, "PNG")
                records.append(struct.pack("<4i", (row * across + column) << number, len(data), len(png), 0))
                data += png
        struct.pack_into("<i", index, 15 + 4 * number, len(index))
        index += struct.pack("<4i", 0, len(index) + 8, len(records), 0) + b"".join(records)
    (folder / "Slidedat.ini").write_text("\n".join(lines))
    (folder / "Index.dat").write_bytes(index)
    (folder / "Data0000.dat").write_bytes(data)


def _czi_segment(name, content):
    return struct.pack("<16s2q", name, len(content), len(content)) + content


def write_czi(path, levels):
    """Each level is one uncompressed block."""
    height, width, _ = levels[0].shape
    start = 32 + 80  # past the file's header
    body = b""
    entries = b""
    for level in levels:
        axes = [(b"X", width, level.shape[1]), (b"Y", height, level.shape[0]), (b"C", 1, 1), (b"S", 1, 1)]
        entry = struct.pack("<2siq2i6xi", b"DV", 3, start + len(body), 0, 0, len(axes))
        entry += b"".join(struct.pack("<4s2ifi", name, 0, size, 0, stored) for name, size, stored in axes)
        bgr = level[..., ::-1].tobytes()
        block = (struct.pack("<2iq", 0, 0, len(bgr)) + entry).ljust(256, b"\0") + bgr
        body += _czi_segment(b"ZISRAWSUBBLOCK", block)
        entries += entry
    sizes = f"<SizeX>{width}</SizeX><SizeY>{height}</SizeY><SizeS>1</SizeS>"
    distances = "".join(f'<Distance Id="{axis}"><Value>2.5e-07</Value></Distance>' for axis in "XY")
    xml = (
        f"<ImageDocument><Metadata><Information><Image>{sizes}</Image></Information>"
        f"<Scaling><Items>{distances}</Items></Scaling></Metadata></ImageDocument>"
    ).encode()
    directory = _czi_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(levels)) + entries)
    metadata = _czi_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    attachments = _czi_segment(b"ZISRAWATTDIR", bytes(256))
    offsets = accumulate(map(len, (body, directory, metadata)), initial=start)
    header = _czi_segment(b"ZISRAWFILE", struct.pack("<2i44x2q4xq", 1, 0, *list(offsets)[1:]))
    Path(path).write_bytes(header + body + directory + metadata + attachments)


def _dicom_element(tag, kind, value):
    if kind == "SQ":
        value = struct.pack("<2HI", 0xFFFE, 0xE000, len(value)) + value
    elif kind in ("US", "UL"):
        value = struct.pack("<H" if kind == "US" else "<I", value)
    elif isinstance(value, str):
        value = value.encode() + (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
    length = struct.pack("<2xI" if kind in ("SQ", "OB") else "<H", len(value))
    return struct.pack("<2H", tag >> 16, tag & 0xFFFF) + kind.encode() + length + value


def write_dicom(path, levels):
    """Each level is a file."""
    path = Path(path)
    slide_class = "1.2.840.10008.5.1.4.1.1.77.1.6"
    for number, level in enumerate(levels):
        frames = [tile.tobytes() for _, _, tile in _tiles(level)]
        millimetres = 0.00025 * levels[0].shape[1] / level.shape[1]
        spacing = _dicom_element(0x00280030, "DS", f"{millimetres}\\{millimetres}")
        meta = _dicom_element(0x00020002, "UI", slide_class)
        meta += _dicom_element(0x00020010, "UI", "1.2.840.10008.1.2.1")
        kind = "DERIVED\\PRIMARY\\VOLUME\\RESAMPLED" if number else "ORIGINAL\\PRIMARY\\VOLUME\\NONE"
        elements = [
            (0x00080008, "CS", kind),
            (0x00080016, "UI", slide_class),
            (0x00080018, "UI", f"1.2.3.{number}"),
            (0x0020000E, "UI", "1.2.3"),
            (0x00209311, "CS", "TILED_FULL"),
            (0x00280002, "US", 3),
            (0x00280004, "CS", "RGB"),
            (0x00280006, "US", 0),
            (0x00280008, "IS", str(len(frames))),
            (0x00280010, "US", TILE),
            (0x00280011, "US", TILE),
            (0x00280100, "US", 8),
            (0x00280101, "US", 8),
            (0x00280102, "US", 7),
            (0x00280103, "US", 0),
            (0x00480006, "UL", level.shape[1]),
            (0x00480007, "UL", level.shape[0]),
            (0x52009229, "SQ", _dicom_element(0x00289110, "SQ", spacing)),
            (0x7FE00010, "OB", b"".join(frames)),
        ]
        content = bytes(128) + b"DICM" + _dicom_element(0x00020000, "UL", len(meta)) + meta
        content += b"".join(_dicom_element(*element) for element in elements)
        (path.with_stem(f"{path.stem}{number}") if number else path).write_bytes(content)
