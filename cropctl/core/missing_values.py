"""The words that R, pandas, spreadsheets and databases write in a table's empty cells."""

_WORDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null"})


def is_missing_value(cell: str) -> bool:
    return cell.lower() in _WORDS
