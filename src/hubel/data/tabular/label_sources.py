"""Which labels of a table are the user's, and which were suggested by a model."""

from hubel.core.dataset import ReadOptions
from hubel.data.tabular.headers import normalize_header
from hubel.errors import DataError
from hubel.utils.logging import format_list

LABEL_SOURCE_COLUMN = "label_source"
USER_SOURCE = "user"
SUGGESTION_SOURCE = "suggestion"
# The column of `hubel audit` that holds the label with any correction applied.
SUGGESTED_COLUMN = "suggested"


def pop_suggestion_flags(
    columns: dict[str, list[str]], options: ReadOptions, table_name: str
) -> list[bool] | None:
    """Remove the `label_source` column, and return whether each row's label is a suggestion.

    If the labels are read from an audit's `suggested` column, so is each that differs from `label`.

    Raises:
        DataError: If a `label_source` is neither empty, `user` nor `suggestion`.
    """
    headers = {normalize_header(header): header for header in columns}
    flags = None
    if header := headers.get(normalize_header(LABEL_SOURCE_COLUMN)):
        sources = [cell.casefold() for cell in columns.pop(header)]
        if invalid_sources := set(sources) - {"", USER_SOURCE, SUGGESTION_SOURCE}:
            raise DataError(
                f"In {table_name}, the column '{header}' contains "
                f"{format_list(sorted(invalid_sources))}. Expected {USER_SOURCE} or "
                f"{SUGGESTION_SOURCE}. If the column has another meaning, rename it."
            )
        flags = [source == SUGGESTION_SOURCE for source in sources]
    reads_suggested = normalize_header(options.label_column or "") == SUGGESTED_COLUMN
    if reads_suggested and SUGGESTED_COLUMN in headers and "label" in headers:
        suggestions, labels = columns[headers[SUGGESTED_COLUMN]], columns[headers["label"]]
        rows = zip(flags or [False] * len(labels), suggestions, labels, strict=True)
        flags = [is_marked or suggestion != label for is_marked, suggestion, label in rows]
    return flags
