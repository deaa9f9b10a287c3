"""Recognises tables of the images, with their columns, and `KEY.json` files that are each one image's row."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename
from typing import Any

from cropctl.core.names import stem_of
from cropctl.core.vocabulary import CAPTION_COLUMNS, CLASS_COLUMNS, IMAGE_COLUMNS, is_split_word, one_spelling
from cropctl.labels.text import head_of, is_number
from cropctl.sources.coordinate_columns import CoordinateColumns
from cropctl.sources.layouts.classes import find_classes
from cropctl.sources.layouts.download import STRAY_SHARE, Download, Reading
from cropctl.sources.layouts.table_survey import TABLE_EXTENSIONS, TableSurvey, survey_table
from cropctl.sources.layouts.words import common_folder, joined, parts_of, splits_in, without_splits, words_in
from cropctl.storage.globs import glob_of

METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # that `datasets` reads

# Files with these words in their names list the images for some other purpose.
_HARMLESS_WORDS = frozenset(
    {"submission", "readme", "license", "licence", "licenses", "attribution", "credits", "notes", "log"}
    | {"checksums", "md", "sha", "sums", "urls", "scene"}
)
_OTHER_CAPTION_COLUMNS = ("comment", "description", "prompt", "sentence")
_VOC_LISTS = re.compile(r"ImageSets/(Main|Segmentation)/")  # which are read with the labels or the masks
_LEAST_COVERED = 0.8  # a table of fewer of the images may be a list of some, and not the dataset's own
_MOST_WORDS_IN_A_CLASS = 4
_MOST_PARTITIONS = 3  # for training, validation and testing
_FEWEST_ROWS_WITH_A_REPEAT = 50


def surveyed_tables(download: Download) -> list[TableSurvey]:
    """Returns the unclaimed tables that name the images, without those that are plainly harmless."""
    tables = []
    paths = download.single_files(*TABLE_EXTENSIONS)
    is_voc = any(_VOC_LISTS.search(f"{group.folder}/") for group in download.others)
    for path in paths:
        folder, _, name = path.rpartition("/")
        is_of_shard = stem_of(path) in download.pictures and name.endswith(".parquet")  # img2dataset's
        if words_in(stem_of(name)) & _HARMLESS_WORDS or (is_voc and "ImageSets" in folder) or is_of_shard:
            continue
        if name.endswith(".json") and not _may_be_a_table(download, path):
            continue
        if table := download.table_at(path) or _list_of_folders(download, path):
            tables.append(table)
    return tables


def _list_of_folders(download: Download, path: str) -> TableSurvey | None:
    """Surveys a split's list that names folders of images, such as those of videos or of patients."""
    if not (path.endswith(".txt") and splits_in(basename(path))):
        return None
    counts = Counter[str]()
    for folder in download.image_folders:
        for name in set(parts_of(folder)):
            counts[name] += download.pictures[folder].count
    table = survey_table(path, download.size_of(path), download.head_of, counts.__contains__)
    if not (table and is_list(table)):
        return None
    share_read = len(table.images_named) / table.image_count
    image_count = sum(counts[name] for name in table.images_named) / share_read
    return table._replace(image_count=image_count, names_folders=True)


def _may_be_a_table(download: Download, path: str) -> bool:
    """Judges a JSON file by its start, since it must be read whole."""
    data = download.head_of(path)
    if unread_format_of(path, data):
        return False
    return head_of(data).startswith(b"[") or b'"file_name"' in data or b'"caption"' in data


def unread_format_of(path: str, data: bytes) -> Exception | None:
    """Returns the error that names a file's format, if that is a labelling tool's which is not read."""
    from cropctl.labels.formats.documents import refuse_unread_format
    from cropctl.labels.formats.label_set import LabelFile

    try:
        refuse_unread_format(LabelFile(path, path, data))
    except ValueError as error:
        return error
    return None


def find_tables(download: Download) -> list[Reading]:
    surveyed = surveyed_tables(download)
    tables = [table for table in surveyed if not _has_only_coordinates(download, table)]
    groups = _with_splits_joined(_tables_that_go_together(download, tables))
    claims = [table.path for table in tables if not _has_unread_splits(download, table, groups)]
    readings: list[Reading] = []
    needs_choice = False
    for group in groups:
        readings += _readings_of(download, group, claims)
        is_partial = _share_covered(download, group) < _LEAST_COVERED
        has_coordinates = any(stale_columns(download, table) for table in group)
        needs_choice |= (is_partial or has_coordinates) and not _is_metadata(group[0])
    if not (needs_choice or len(readings) > 1):
        return readings
    readings = [_as_offer(download, reading) for reading in readings]
    return [*readings, Reading("table", "all the images, and no table", {"ignore": ["table"]}, claims)]


def _readings_of(download: Download, tables: Sequence[TableSurvey], claims: list[str]) -> Iterator[Reading]:
    glob = glob_of([table.path for table in tables])
    stale = list(dict.fromkeys(column for table in tables for column in stale_columns(download, table)))
    for keys in _column_keys(download, tables):
        what = f"the table {glob}"
        if "table.class" in keys:
            what += f", whose `{keys['table.class']}` is the class"
        if not _is_metadata(tables[0]):
            if _share_covered(download, tables) < _LEAST_COVERED:
                what += ", which lists only some of the images"
            if stale:
                what += ", without its coordinates, which would not follow the steps"
                keys["ignore"] = stale
        labels_images = _is_metadata(tables[0]) or _has_class_or_caption(tables, keys)
        keys["table.path"] = [glob]
        yield Reading("table", what, keys, claims, labels_images=labels_images)


def _as_offer(download: Download, reading: Reading) -> Reading:
    """Adds the classes of the folders, which are not looked for once the command names a table."""
    if reading.labels_images or download.ignores("classes") or download.given("classes"):
        return reading
    found = find_classes(download)
    if not found:
        return reading
    classes = found[0]
    return reading._replace(what=f"{reading.what}, and {classes.what}", keys={**reading.keys, **classes.keys})


def _with_splits_joined(groups: list[list[TableSurvey]]) -> list[list[TableSurvey]]:
    """Adds a table that gives only the splits to each set of tables that gives none."""
    of_splits = []
    others = []
    for group in groups:
        if len(group) == 1 and _other_columns(group[0]) == [_split_column(group[0])]:
            of_splits.append(group[0])
        else:
            others.append(group)
    joined_groups = []
    unused = list(of_splits)
    for group in others:
        fitting = [table for table in of_splits if table.image == group[0].image and not _gives_splits(group)]
        if fitting:
            joined_groups += [[*group, table] for table in fitting]
        else:
            joined_groups.append(group)
        unused = [table for table in unused if table not in fitting]
    return joined_groups + [[table] for table in unused]


def _gives_splits(tables: Sequence[TableSurvey]) -> bool:
    return any(map(_split_column, tables)) or (len(tables) > 1 and all(map(split_of, tables)))


def _has_unread_splits(download: Download, table: TableSurvey, groups: list[list[TableSurvey]]) -> bool:
    """True for a split's list beside a table with a header, if nothing else tells the splits."""
    if not (is_list(table) and split_of(table)) or _has_split_folders(download):
        return False
    return not (download.given("table.path") or download.ignores("table") or any(map(_gives_splits, groups)))


def _has_split_folders(download: Download) -> bool:
    return len({frozenset(splits_in(folder)) for folder in download.image_folders}) > 1


def _tables_that_go_together(download: Download, tables: Sequence[TableSurvey]) -> list[list[TableSurvey]]:
    """Returns each set of tables that could be read as one. Those that have nothing to say are claimed."""
    useful = [table for table in tables if _is_metadata(table)]
    if not useful:
        useless = [table for table in tables if _is_useless(download, table, tables)]
        download.claim([table.path for table in useless])
        useful = [table for table in tables if table not in useless]
    with_header = [table for table in useful if not is_list(table)]
    lists = [table for table in useful if is_list(table) and split_of(table)]
    if any(split_of(table) == "train" for table in lists):
        lists = [table for table in lists if split_of(table) != "trainval"]  # it repeats two others
    if not with_header and len(set(map(split_of, lists))) < 2:
        return []
    groups = defaultdict(list)
    for table in with_header or lists:
        name = table.path if is_list(table) else basename(table.path)
        # `train_labels.csv` goes with `test.csv`, but `train.csv` not with `train_extra.csv`.
        rivals = [other for other in useful if split_of(other) == split_of(table)]
        is_alone_in_split = split_of(table) and len(rivals) == 1
        groups[table.image, "" if is_alone_in_split else without_splits(name)].append(table)
    by_column = defaultdict(list)
    for (image, _), group in groups.items():
        by_column[image, group[0].names_folders].append(group)
    sets = []
    for alike in by_column.values():
        all_tables = [table for group in alike for table in group]
        if _are_disjoint(all_tables):
            sets.append(all_tables)
        else:
            sets += alike
    return sets


def _are_disjoint(tables: Sequence[TableSurvey]) -> bool:
    total = sum(len(table.images_named) for table in tables)
    return len(set[str]().union(*(table.images_named for table in tables))) == total


def _is_metadata(table: TableSurvey) -> bool:
    return basename(table.path).lower() in METADATA_FILES and table.image == "file_name"


def is_list(table: TableSurvey) -> bool:
    """True for a file without a header."""
    return table.image == "column 1" and set(table.columns) <= {"column 1", "column 2"}


def split_of(table: TableSurvey) -> str | None:
    splits = splits_in(basename(table.path))
    return splits.pop() if len(splits) == 1 else None


def _is_useless(download: Download, table: TableSurvey, tables: Sequence[TableSurvey]) -> bool:
    """True for a note on a few of the images, and for a list that only repeats what the folders say."""
    if not split_of(table) and table.image_count < STRAY_SHARE * download.image_count:
        alike = [other for other in tables if other.columns == table.columns]
        return sum(other.image_count for other in alike) < STRAY_SHARE * download.image_count
    others = _other_columns(table)
    has_only_run_lengths = others and all("rle" in words_in(column) for column in others)
    if download.has_read("masks") and ("masks" in words_in(table.path) or has_only_run_lengths):
        return True  # the same masks, as run lengths
    split_column = _split_column(table)
    if (split_column or split_of(table)) and not (_has_split_folders(download) and len(tables) == 1):
        return False
    return all(column == split_column for column in others)


def _share_covered(download: Download, tables: Sequence[TableSurvey]) -> float:
    """Returns the share of the images that the tables list. Those in `test/` need not be listed."""
    count = 0
    for folder in download.image_folders:
        if "test" not in splits_in(folder):
            count += download.pictures[folder].count
    counted = [table for table in tables if not _split_column(table)] or tables  # or some would count twice
    return sum(table.image_count for table in counted) / max(count, 1)


# --- Columns ---


def _other_columns(table: TableSurvey) -> list[str]:
    """Returns the columns that say something of an image, and do not only name or number it."""
    from cropctl.labels.table_files import columns_named

    naming = {table.image, *columns_named(set(IMAGE_COLUMNS) - {"name"}, table.columns)}
    if not is_list(table):
        naming.update(("column 1", "Unnamed: 0"))  # pandas' index
    return [
        column for column in table.columns if column not in naming and not column.lower().endswith("path")
    ]


def stale_columns(download: Download, table: TableSurvey) -> list[str]:
    """Returns the columns of coordinates, if the job's steps would move the pixels away from them."""
    if not any(step.moves_pixels for step in download.config.steps):
        return []
    others = [column for column in _other_columns(table) if column != "objects"]  # that one is read as labels
    columns = CoordinateColumns(others, [table.path])
    filled = set[str]().union(*map(columns.filled_in, table.rows))
    return [column for column in others if column in filled and not download.ignores(column)]


def _has_only_coordinates(download: Download, table: TableSurvey) -> bool:
    """True if nothing of the table could be kept. It stays unclaimed, and so stops the run."""
    stale = stale_columns(download, table)
    is_needed_for_split = split_of(table) and not _has_split_folders(download)
    if not stale or is_needed_for_split or _is_metadata(table) or _is_useless(download, table, [table]):
        return False
    return stale == _other_columns(table)


def _cells(table: TableSurvey, column: str) -> list[Any]:
    return [row[column] for row in table.rows if row.get(column) not in (None, "")]


def _split_column(table: TableSurvey) -> str | None:
    for column in _other_columns(table):
        cells = _cells(table, column)
        are_splits = cells and all(isinstance(cell, str) and is_split_word(cell.strip()) for cell in cells)
        is_partition = column.lower() == "partition" and len(set(map(str, cells))) <= _MOST_PARTITIONS
        if column.lower() == "split" or is_partition or (are_splits and column.lower() not in CLASS_COLUMNS):
            return column
    return None


def _widest(tables: Sequence[TableSurvey]) -> TableSurvey:
    return max(tables, key=lambda table: len(table.columns) - bool(_split_column(table)))


def _column_keys(download: Download, tables: Sequence[TableSurvey]) -> Iterator[dict[str, Any]]:
    """Yields the keys that name the columns, once for each column that may be the class."""
    from cropctl.labels.table_files import columns_named

    table = _widest(tables)
    keys: dict[str, Any] = {}
    if table.image != "file_name":
        keys["table.image"] = table.image
    split = next(filter(None, map(_split_column, tables)), None)
    if split and split.lower() != "split":
        keys["table.split"] = split
    passed_over = {split, *stale_columns(download, table), *download.config.input.ignore}
    others = [column for column in _other_columns(table) if column not in passed_over]
    captions = columns_named(CAPTION_COLUMNS, others)
    classes = _named_class_columns(table, others)
    if not (captions or classes):
        captions = columns_named(_OTHER_CAPTION_COLUMNS, others)
        if captions and not (download.given("captions") or download.ignores("captions")):
            keys["table.caption"] = captions[0]
    if not (captions or classes) and len(others) == 1 and _may_be_the_class(download, tables, others[0]):
        classes = others
    if download.has_rule_for_classes or download.ignores("classes") or download.given("table.class"):
        classes = []
    if not classes or classes[0].lower() == "label":
        yield keys
        return
    for column in classes:
        yield keys | {"table.class": column}


def _named_class_columns(table: TableSurvey, columns: Sequence[str]) -> list[str]:
    from cropctl.labels.table_files import columns_named

    named = []
    for column in columns_named(CLASS_COLUMNS, columns):
        if not any(isinstance(cell, list | dict) for cell in _cells(table, column)):
            named.append(column)
    return [column for column in named if not column.lower().endswith("id")] or named


def _may_be_the_class(download: Download, tables: Sequence[TableSurvey], column: str) -> bool:
    """False for a column of measurements, of sentences or of serial numbers."""
    table = _widest(tables)
    if _is_metadata(table) or download.has_read("masks", "pairs", "labels"):
        return False
    if is_list(table) and len(download.image_folders) > len(tables):  # the folders name the classes
        return False
    cells = _cells(table, column)
    if not cells or (len(cells) >= _FEWEST_ROWS_WITH_A_REPEAT and len(set(map(str, cells))) == len(cells)):
        return False
    for cell in cells:
        text = one_spelling(str(cell).strip())
        is_measurement = is_number(text) and not text.removeprefix("-").isdecimal()
        is_text = len(text.split()) > _MOST_WORDS_IN_A_CLASS or "://" in text
        if is_measurement or is_text or isinstance(cell, list | dict):
            return False
    return True


def _has_class_or_caption(tables: Sequence[TableSurvey], keys: dict[str, Any]) -> bool:
    from cropctl.labels.table_files import columns_named

    columns = [column for table in tables for column in table.columns]
    named = columns_named(("label", "objects", *CAPTION_COLUMNS), columns)
    return bool(named or keys.keys() & {"table.class", "table.caption"})


# --- Sidecars ---


def find_sidecars(download: Download) -> list[Reading]:
    """Finds a `KEY.json` beside each image, as img2dataset writes them."""
    groups = [group for group in download.files_for_each_image(".json") if group.folder in download.pictures]
    if not groups:
        return []
    example = next(name for name in groups[0].sample if download.has_image(stem_of(name)))
    data = download.head_of(groups[0].path(example))
    if not head_of(data).startswith(b"{") or unread_format_of(example, data):
        return []
    folders = {group.folder for group in groups}
    glob = joined(common_folder(folders), "*.json" if len(folders) == 1 else "**/*.json")
    return [Reading("table", "further columns in KEY.json", {"table.path": [glob]}, groups)]
