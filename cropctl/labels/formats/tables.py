"""Reads objects from tables: a row for each box or run-length mask, or Hugging Face's column `objects`.

Each object is first spelled as a COCO annotation, so that one parser checks them all.
"""

import marshal
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cropctl.core import quick_json
from cropctl.core.types import Record, Size
from cropctl.core.vocabulary import CLASS_COLUMNS, IMAGE_COLUMNS, is_missing_value, one_spelling
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.catalog import MOST_CLASSES, Catalog, Category, ShapeCounts, Task, finest_task
from cropctl.labels.formats.coco_records import object_of, task_of
from cropctl.labels.formats.label_set import (
    LabelEntry,
    LabelFile,
    LabelInput,
    LabelSet,
    ListedImage,
    ParsedLabels,
)
from cropctl.labels.model import Annotation
from cropctl.labels.table_files import TableFile, columns_named, read_table
from cropctl.labels.text import LabelFault, class_name, is_digits, located_fault, numbers, show, whole_number

FORMAT = "table"
OBJECTS = "objects"
RUN_LENGTHS = "EncodedPixels"  # Kaggle's. Columns of other names may count along the rows, and do not say

_ONLY_CLASS = "object"
_CORNER_COLUMNS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_ORIGIN_AND_SIZE_COLUMNS = (
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
    ("left", "top", "width", "height"),
    ("bbox_x", "bbox_y", "bbox_width", "bbox_height"),
)
_IMAGE_AND_CLASS_COLUMNS = ("ImageId_ClassId", "Image_Label")  # with cells such as `a.jpg_3`
_IMAGE_AND_CLASS = re.compile(r"(.+\.[A-Za-z]{3,4})_(.+)")
_CROWD_COLUMNS = ("iscrowd", "IsGroupOf")
_CLASS_FIELDS = ("category", "categories", "category_id", "label", "labels")  # of `objects`
_HEADER_NAMES = (*IMAGE_COLUMNS, *_CORNER_COLUMNS[0], "bbox", RUN_LENGTHS)


@dataclass
class ImageRows:
    """What a table says of one image."""

    name: str  # as the table has it
    file: LabelFile  # the table, without its bytes
    objects: list[tuple[str, Record]] = field(default_factory=list)  # each after its place in the file
    size: tuple[Any, Any] = (0, 0)  # the height and width that the table records

    @property
    def shown(self) -> str:
        return f"{self.file.short}: {self.name}"


# --- The column `objects` ---


def objects_in(cell: Any) -> list[Record] | None:
    """Returns the objects in a cell, which has a list for each field or a record for each object.

    Returns None if the cell holds something else, such as their number.
    """
    if isinstance(cell, str) and '"bbox"' in cell:  # as in a CSV file
        cell = quick_json.decode(cell.encode())
    if isinstance(cell, dict) and "bbox" in cell:
        cell = _as_records(cell)
    if not (isinstance(cell, list) and all(isinstance(item, dict) and "bbox" in item for item in cell)):
        return None
    return [_with_class(dict(item)) for item in cell]


def _as_records(lists: Record) -> list[Record]:
    fields = {name: values for name, values in lists.items() if values is not None}
    lengths = {len(values) if isinstance(values, list) else None for values in fields.values()}
    if None in lengths or len(lengths) > 1:
        raise LabelFault("the fields of `objects` are not lists of one length", "give each box all of them")
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def _with_class(record: Record) -> Record:
    name: Any = _ONLY_CLASS
    for class_field in _CLASS_FIELDS:
        if class_field in record:
            name = record.pop(class_field)
            break
    return record | {"category_id": _class_in(name)}


def _class_in(cell: Any) -> str:
    name = "" if cell is None else class_name(one_spelling(str(cell).strip()))
    if not name:
        raise LabelFault("an object has no class", "fill it in, or remove the object")
    return name


# --- A row for each object ---


class ObjectColumns(NamedTuple):
    """The columns of a table that has a row for each object. `object_columns` finds them."""

    image: str
    shape: Sequence[str]  # the four of a box, or the one of a `bbox`, of run lengths or of `objects`
    kind: str  # corners, origin and size, or the name of that one column
    class_: str | None
    size: Sequence[str]  # the image's height and width, if the table has them
    crowd: str | None


def object_columns(columns: Sequence[str]) -> ObjectColumns | None:
    """Returns None if these are not the columns of a table of objects."""
    kind, shape = _shape_columns(columns)
    others = [column for column in columns if column not in shape]
    if not (shape and others):
        return None
    images = columns_named((*_IMAGE_AND_CLASS_COLUMNS, *IMAGE_COLUMNS), others)
    if not images:
        images = [column for column in others if not column.startswith("column ")] or others
    classes = columns_named((*CLASS_COLUMNS, "name"), set(others) - {images[0]})
    size = columns_named(("height", "width"), others)
    crowds = columns_named(_CROWD_COLUMNS, others)
    return ObjectColumns(
        image=images[0],
        shape=shape,
        kind=kind,
        class_=classes[0] if classes else None,
        size=size if len(size) == 2 else (),
        crowd=crowds[0] if crowds else None,
    )


def _shape_columns(columns: Sequence[str]) -> tuple[str, list[str]]:
    for name in (RUN_LENGTHS, "bbox"):
        if found := columns_named([name], columns):
            return name, found
    for kind, spellings in (("corners", _CORNER_COLUMNS), ("origin and size", _ORIGIN_AND_SIZE_COLUMNS)):
        for names in spellings:
            found = columns_named(names, columns)
            if len(found) == 4:
                return kind, found
    return OBJECTS, columns_named([OBJECTS], columns)


def recognises(data: bytes) -> bool:
    return False  # a table is known by its suffix


def read(source: LabelInput) -> LabelSet:
    listed = []
    for file, table, columns in _tables_of_objects(source.files):
        for rows in _rows_by_image(file, table, columns).values():
            listed.append(ListedImage(file.name, rows.name, file.where, rows))
    matched, unmatched = source.match_listed(listed, "{train,val}.csv")
    labels = label_set_of(source, matched, [image.record for image in listed])
    strays = {rows.shown: rows.shown for rows in unmatched if rows.objects}
    return replace(
        labels,
        unmatched=[rows.shown for rows in unmatched],
        strays=source.strays((rows.shown for rows in matched.values()), strays),
        # Unless the table has empty rows, an image without objects can only be left out of it.
        missing_file_is_background=all(image.record.objects for image in listed),
    )


def _tables_of_objects(files: Sequence[LabelFile]) -> list[tuple[LabelFile, TableFile, ObjectColumns]]:
    """Parses the files. Among several, it passes over other tables, and Kaggle's example of a result."""
    tables = []
    for file in files:
        file.check_was_read()
        if len(files) > 1 and "submission" in file.name.rpartition("/")[2].lower():
            continue
        table = read_table(file.data, file.where, _HEADER_NAMES)
        if columns := object_columns(table.columns):
            tables.append((file, table, columns))
    if not tables:
        raise InputError(
            f"{files[0].where} has no columns of objects",
            "start it with `filename,class,xmin,ymin,xmax,ymax` or `ImageId,EncodedPixels`, or give a table "
            "of whole images as --table",
        )
    return tables


def _rows_by_image(file: LabelFile, table: TableFile, columns: ObjectColumns) -> dict[str, ImageRows]:
    without_bytes = file._replace(data=b"")
    by_image: dict[str, ImageRows] = {}
    for number, record in table.records:
        place = f"{table.before_number}{number}"
        try:
            image, name = _image_and_class(record, columns)
            objects = _objects_in_row(record, columns, name)
        except ValueError as error:
            raise PipelineError.from_error(error, prefix=f"{file.where}{place}: ") from None
        if image not in by_image:
            by_image[image] = ImageRows(image, without_bytes)
        rows = by_image[image]
        rows.objects += [(place, obj) for obj in objects]
        if columns.size:
            rows.size = record.get(columns.size[0]), record.get(columns.size[1])
    if columns.kind == "corners":
        _mark_fractions([obj for rows in by_image.values() for _, obj in rows.objects])
    return by_image


def _image_and_class(record: Record, columns: ObjectColumns) -> tuple[str, Any]:
    cell = record.get(columns.image)
    image = "" if cell is None else str(cell).strip()
    if not image:
        raise LabelFault(f"`{columns.image}` is empty", "fill it in, or remove the row")
    if columns.class_:
        return image, record.get(columns.class_)
    both = _IMAGE_AND_CLASS.fullmatch(image)
    if both and columns_named(_IMAGE_AND_CLASS_COLUMNS, [columns.image]):
        return both[1], both[2]
    return image, _ONLY_CLASS


def _objects_in_row(record: Record, columns: ObjectColumns, name: Any) -> list[Record]:
    cells = [record.get(column) for column in columns.shape]
    if all(map(_is_empty, cells)):
        return []
    if columns.kind == OBJECTS:
        objects = objects_in(cells[0])
        if objects is None:
            raise LabelFault(f"`objects` is {show(cells[0])}, which has no `bbox`", "give each object one")
        return objects
    obj: Record = {"category_id": _class_in(name)}
    if columns.kind == RUN_LENGTHS:
        obj["runs"] = str(cells[0])
    elif columns.kind == "bbox":
        obj["bbox"] = _bbox_in(cells[0])
    elif columns.kind == "corners":
        x0, y0, x1, y1 = numbers(cells)
        obj["bbox"] = [x0, y0, x1 - x0, y1 - y0]
    else:
        obj["bbox"] = list(numbers(cells))
    if columns.crowd:
        obj["iscrowd"] = int(str(record.get(columns.crowd)).lower() in ("1", "true"))
    return [obj]


def _is_empty(cell: Any) -> bool:
    text = "" if cell is None else str(cell).strip()
    return text in ("", "-1", "[]") or is_missing_value(text)


def _bbox_in(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip("[]() ").replace(",", " ").split()
    return cell


def _mark_fractions(objects: Sequence[Record]) -> None:
    """Notes it on each box if all the corners lie from 0 to 1, as those of Open Images do."""
    for obj in objects:
        x, y, width, height = obj["bbox"]
        if max(x + width, y + height) > 1.001:
            return
    for obj in objects:
        obj["in_fractions"] = True


# --- The set ---


def label_set_of(
    source: LabelInput,
    matched: Mapping[str, ImageRows],
    all_rows: Iterable[ImageRows],
    names_of_ids: Sequence[str] = (),
) -> LabelSet:
    """Builds the labels of the `matched` images. `names_of_ids` are the classes, if the table names them."""
    used = {}
    tasks_by_class = ShapeCounts()
    for rows in all_rows:
        for _, obj in rows.objects:
            used[obj["category_id"]] = rows.file.where
            tasks_by_class[obj["category_id"], _task_of(obj)] += 1
    tasks = {task for _, task in tasks_by_class}
    has_runs = any("runs" in obj for rows in matched.values() for _, obj in rows.objects)
    categories, indices = _class_table(source, used, names_of_ids, has_runs)
    shape_counts = ShapeCounts()
    for (name, task), count in tasks_by_class.items():
        shape_counts[categories[indices[name]].name, task] += count

    entries = {}
    for image, rows in matched.items():
        classes = {obj["category_id"]: (indices[obj["category_id"]], 0) for _, obj in rows.objects}
        # Version 2 of marshal gives the same bytes for the same values, as a rerun's stamps need.
        data = marshal.dumps((rows.objects, rows.size, classes), 2)
        entries[image] = LabelEntry(image, rows.file._replace(data=data), _parse, shares_file=True)
    catalog = Catalog(FORMAT, categories, finest_task(tasks - {"pose"}), shape_counts=shape_counts)
    return LabelSet(catalog, entries, unmatched=[])


def _task_of(obj: Record) -> Task:
    if "runs" in obj:
        return "segment"
    return task_of({"segmentation": obj.get("segmentation")})


def _class_table(
    source: LabelInput, used: Mapping[str, str], names_of_ids: Sequence[str], has_runs: bool
) -> tuple[tuple[Category, ...], dict[str, int]]:
    """Returns the classes, and the index among them of each name that the table uses."""
    are_ids = bool(used) and all(is_digits(name) and int(name) < MOST_CLASSES for name in used)
    are_listed_names = source.classes and used.keys() <= set(source.classes)
    if are_listed_names or not are_ids:
        if source.classes and len(source.classes) == 1 and used.keys() == {_ONLY_CLASS}:
            return (Category(source.classes[0], 1),), {_ONLY_CLASS: 0}
        names = source.class_names(sorted(used) or [_ONLY_CLASS], used)
        categories = tuple(Category(name, number) for number, name in enumerate(names, 1))
        return categories, {name: index for index, name in enumerate(names)}

    ids = {name: int(name) for name in used}
    # A painted mask numbers the classes from 1, which should then be Kaggle's `ClassId`.
    first_id = 1 if has_runs and min(ids.values()) > 0 else 0
    highest_id = max(ids.values())
    names = source.classes or names_of_ids or [str(number) for number in range(first_id, highest_id + 1)]
    if highest_id - first_id >= len(names):
        name = max(ids, key=ids.__getitem__)
        raise PipelineError(
            f"{used[name]} has objects of the class {highest_id}, but only {len(names)} classes are named",
            f"list the names of the ids from {first_id} on as `input.classes` (--classes)",
        )
    categories = tuple(Category(name, number) for number, name in enumerate(names, first_id))
    return categories, {name: number - first_id for name, number in ids.items()}


def _parse(file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
    records, (height, width), classes = marshal.loads(file.data)
    objects = []
    for place, record in records:
        try:
            if "runs" in record:
                record["segmentation"] = _coco_rle(record.pop("runs"), size)
            if record.pop("in_fractions", False):
                record["bbox"] = _in_pixels(record["bbox"], size)
            objects.append(object_of(record, classes))
        except ValueError as error:
            raise located_fault(f"{file.where}{place}", error) from None
    try:
        recorded_size = whole_number(height or 0, "`height`"), whole_number(width or 0, "`width`")
    except ValueError as error:
        raise located_fault(file.where, error) from None
    return ParsedLabels(Annotation(tuple(objects)), recorded_size)


def _in_pixels(bbox: Sequence[float], size: Size) -> list[float]:
    height, width = size
    return [round(value * side, 6) for value, side in zip(bbox, (width, height) * 2, strict=True)]


def _coco_rle(text: str, size: Size) -> Record:
    """Converts pairs of a start, from 1, and a length. Both Kaggle and COCO count down each column."""
    words = text.split()
    if len(words) % 2 or not all(map(is_digits, words)):
        raise ValueError(f"its run lengths are {show(text)}, not pairs of whole numbers")
    height, width = size
    counts = []
    position = 0
    for start, length in zip(map(int, words[::2]), map(int, words[1::2]), strict=True):
        if start <= position:
            raise ValueError(f"its run from pixel {start} does not follow the one before, counting from 1")
        counts += [start - 1 - position, length]
        position = start - 1 + length
    if position > height * width:
        raise ValueError(f"its runs reach pixel {position:,}, but the image is {width}x{height}")
    if position < height * width:
        counts.append(height * width - position)
    return {"size": [height, width], "counts": counts}
