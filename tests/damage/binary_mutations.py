"""Damages the structure of tar, zip, Parquet and NIfTI files, in ways that random bytes seldom reach."""

import gzip
import io
import re
import struct
import tarfile

from tests.damage.text_mutations import NUMBERS, WORDS, damage_bytes, overwrite_bytes

## Tar

BLOCK = tarfile.BLOCKSIZE
_NAME, _SIZE, _CHECKSUM, _TYPE = slice(0, 100), slice(124, 136), slice(148, 156), slice(156, 157)
_LINK, _PREFIX = slice(157, 257), slice(345, 500)
_SIZES = [-(2**80), -1024, -513, -512, -1, 0, 1, 511, 513, 2**20, 2**30, 2**33, 2**63 - 1, 2**63, 2**80]
_TYPES = b"\0" + b"01234567LKSxgXZ"
_PAX_KEYS = ["size", "path", "linkpath", "mtime", "uid", "hdrcharset"]
_PAX_KEYS += [f"GNU.sparse.{key}" for key in ("map", "size", "realsize", "name", "major", "offset")]


def tar_header(name, kind, size):
    member = tarfile.TarInfo(name)
    member.type = kind
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def tar_entry(name, kind, content):
    """A header with its content, padded to whole blocks."""
    return tar_header(name, kind, len(content)) + content + bytes(-len(content) % BLOCK)


def pax_record(key, value):
    """A record starts with its own length, in which the digits of that length count."""
    body = b" %b=%b\n" % (key.encode(), value)
    length = len(body) + 1
    while length != len(body) + len(str(length)):
        length += 1
    return b"%d%b" % (length, body)


def _header_offsets(data):
    return [offset for offset in range(0, len(data), BLOCK) if data.startswith(b"ustar", offset + 257)]


def change_tar_header(data, random):
    """Changes some fields of one header, and gives it the right checksum."""
    offset = random.choice(_header_offsets(data))
    header = bytearray(data[offset : offset + BLOCK])
    for field in random.sample(["size", "type", "name", "bytes"], random.choice([1, 2])):
        if field == "size":
            header[_SIZE] = tar_header("", tarfile.REGTYPE, random.choice(_SIZES))[_SIZE]
        elif field == "type":
            header[_TYPE] = [random.choice(_TYPES)]
        elif field == "name":
            place = random.choice([_NAME, _NAME, _LINK, _PREFIX])
            name = random.choice(WORDS).encode() + random.choice([b"", b".png", b"\xff.png", b".\xff"])
            length = place.stop - place.start
            header[place] = name[:length].ljust(length, b"\0")
        else:
            header[:] = overwrite_bytes(header, random)
    header[_CHECKSUM] = b" " * 8
    header[_CHECKSUM] = b"%06o\0 " % sum(header)
    return data[:offset] + header + data[offset + BLOCK :]


def add_extended_headers(data, random):
    """Puts GNU long names or pax headers before a member."""
    kind = random.choice([b"L", b"K", b"x", b"x", b"x", b"g", b"X"])
    value = random.choice([*NUMBERS, *WORDS, *map(str, _SIZES)]).encode() + random.choice([b"", b"", b"\xff"])
    if kind in b"LK":
        content = value + b".png"
    else:
        sparse = pax_record("GNU.sparse.major", b"1") + pax_record("GNU.sparse.minor", b"0")
        record = pax_record(random.choice(_PAX_KEYS), value)
        content = random.choice([record, record, record, damage_bytes(record, random), sparse, b"1" * 60_000])
    count = 1
    if len(content) < 1000:
        count = random.choice([1, 1, 1, 3, 2000])
    offset = random.choice(_header_offsets(data))
    return data[:offset] + tar_entry("extended", kind, content) * count + data[offset:]


def change_tar_in_gzip(data, random):
    mutation = random.choice([change_tar_header, add_extended_headers, damage_bytes])
    return gzip.compress(mutation(gzip.decompress(data), random), mtime=0)


## Zip

# The offset and width of each number in a record, by the record's signature
_ZIP_FIELDS = {
    b"PK\1\2": [(6, 2), (8, 2), (10, 2), (16, 4), (20, 4), (24, 4), (28, 2), (30, 2), (32, 2), (42, 4)],
    b"PK\3\4": [(6, 2), (8, 2), (18, 4), (22, 4), (26, 2), (28, 2)],
    b"PK\5\6": [(4, 2), (8, 2), (10, 2), (12, 4), (16, 4), (20, 2)],
}


def _offsets_of(signature, data):
    return [match.start() for match in re.finditer(re.escape(signature), data)]


def change_zip_field(data, random):
    """Changes a number in the directory, in its end record, or in the header of a member."""
    signature = random.choice([b"PK\1\2", *_ZIP_FIELDS])
    offset, width = random.choice(_ZIP_FIELDS[signature])
    offset += random.choice(_offsets_of(signature, data))
    old = int.from_bytes(data[offset : offset + width], "little")
    new = random.choice([0, 1, 8, 12, 14, 93, 0x800, 5 << 20, 2**31, -1, old - 1, old + 1, old * 2])
    return data[:offset] + (new % 256**width).to_bytes(width, "little") + data[offset + width :]


def add_zip64_field(data, random):
    """Gives the last member a size or an offset of 64 bits."""
    entry = data.rindex(b"PK\1\2")
    end = data.rindex(b"PK\5\6")
    value = random.choice([0, 2**32, 2**62, 2**63 - 1, 2**63, 2**64 - 1])
    extra = b"\1\0\x08\0" + value.to_bytes(8, "little")
    damaged = bytearray(data)
    directory_size = int.from_bytes(data[end + 12 : end + 16], "little") + len(extra)
    damaged[end + 12 : end + 16] = directory_size.to_bytes(4, "little")
    field = entry + random.choice([20, 24, 42])
    damaged[field : field + 4] = b"\xff" * 4
    damaged[entry + 30 : entry + 32] = len(extra).to_bytes(2, "little")
    damaged[end:end] = extra
    return bytes(damaged)


def damage_zip_directory(data, random):
    start = data.index(b"PK\1\2")
    return data[:start] + overwrite_bytes(data[start:], random)


## Parquet

_BYTE, _INTEGERS, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, (4, 5, 6), 7, 8, 9, 12  # Thrift's compact types


def _varint(value):
    encoded = bytearray()
    while value >= 128:
        encoded.append(value % 128 + 128)
        value //= 128
    encoded.append(value)
    return bytes(encoded)


def _read_varint(stream):
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value += (byte % 128) << shift
        if byte < 128:
            break
    return value


def _thrift_values(stream, kind):
    """Reads a value in Thrift's compact protocol. Yields the type and span of each number and text in it."""
    start = stream.tell()
    if kind in _INTEGERS:
        _read_varint(stream)
        yield kind, start, stream.tell()
    elif kind == _BINARY:
        stream.read(_read_varint(stream))
        yield kind, start, stream.tell()
    elif kind == _BYTE:
        stream.read(1)
    elif kind == _DOUBLE:
        stream.read(8)
    elif kind == _LIST:
        count, item_kind = divmod(stream.read(1)[0], 16)
        if count == 15:
            count = _read_varint(stream)
        for _ in range(count):
            yield from _thrift_values(stream, item_kind)
    elif kind == _STRUCT:
        while field := stream.read(1)[0]:
            id_step, field_kind = divmod(field, 16)
            if id_step == 0:
                _read_varint(stream)
            yield from _thrift_values(stream, field_kind)


def _change_thrift_value(data, random):
    kind, start, stop = random.choice(list(_thrift_values(io.BytesIO(data), _STRUCT)))
    if kind == _BINARY:
        text = random.choice(
            [b"", b"\xff", b"image", b"label", b"a.b", overwrite_bytes(data[start:stop], random)]
        )
        encoded = _varint(len(text)) + text
    else:
        number = random.choice([*range(-1, 11), 1000, 10**8, 2**31 - 1, -(2**31), 10**12, 2**63 - 1])
        encoded = _varint(2 * number if number >= 0 else -2 * number - 1)
    return data[:start] + encoded + data[stop:]


def change_parquet_footer(data, random):
    """Changes one value of the footer, or some of its bytes, and records the footer's new length."""
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    mutation = random.choice([_change_thrift_value, _change_thrift_value, overwrite_bytes])
    footer = mutation(data[start:-8], random)
    return data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def change_parquet_page_header(data, random):
    import pyarrow.parquet as pq

    group = pq.read_metadata(io.BytesIO(data)).row_group(0)
    column = group.column(random.randrange(group.num_columns))
    start = random.choice([column.data_page_offset, column.dictionary_page_offset or column.data_page_offset])
    stop = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    pages = _change_thrift_value(data[start:stop], random)
    return data[:start] + pages + data[stop:]


def change_parquet_column(data, random):
    """Writes a valid file in which one column has an odd type or odd values."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.ParquetFile(io.BytesIO(data)).read()
    rows = table.num_rows
    nested = 1
    for _ in range(random.choice([2, 30, 60, 110, 300])):
        nested = {"a": nested}
    number = random.choice([-2, 0, 10**15, 2**63 - 1, -(2**63)])
    columns = [
        pa.array([nested] * rows),
        pa.array([number] * rows, random.choice([pa.int64(), pa.timestamp("ms"), pa.duration("s")])),
        pa.array(
            [1] * rows, random.choice([pa.timestamp("ns"), pa.timestamp("s", "Nowhere"), pa.time64("ns")])
        ),
        pa.array([2**31 - 1] * rows, pa.date32()),
        pa.array([random.choice([float("nan"), float("inf"), 1e300, 0.5])] * rows),
        pa.array([random.choice(WORDS + NUMBERS)] * rows),
        pa.array([b"\xff"] * rows).view(random.choice([pa.string(), pa.binary()])),
        pa.array([{"bytes": b"a", "path": random.choice([1, b"\xff", ["a"], None])}] * rows),
        pa.array([[{"bytes": b"a", "path": "a"}]] * rows),
        pa.array([[("a", 1), ("a", 2)]] * rows, pa.map_(pa.string(), pa.int8())),
        pa.array(["binary"] * rows).dictionary_encode(),
        pa.nulls(rows),
    ]
    name = random.choice([*table.column_names, "other", "mask", "a.b", "", "image.bytes", "image.path"])
    if name in table.column_names and random.random() < 0.8:
        table = table.drop_columns(name)
    file = io.BytesIO()
    pq.write_table(
        table.append_column(name, random.choice(columns)), file, store_schema=random.random() < 0.7
    )
    return file.getvalue()


## NIfTI


def change_nifti_header(data, random):
    """Overwrites a field among the shape, the dtype, the spacing, the scaling and the two affines."""
    start = random.choice([*range(40, 124, 2), *range(252, 328, 2)])
    short = struct.pack("<h", random.choice([-1, 0, 1, 2, 5, 7, 32, 128, 32767]))
    real = struct.pack("<f", random.choice([0, -1, 1e-30, 1e30, float("nan"), float("inf")]))
    patch = random.choice([short, real])
    return data[:start] + patch + data[start + len(patch) :]
