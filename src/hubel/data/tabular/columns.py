"""Inference of a table's label, split and group columns, once its inputs are known."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import cast

from hubel.core.dataset import (
    NO_LABEL_COLUMN,
    Dataset,
    MissingLabelError,
    ReadOptions,
    Sample,
    Split,
)
from hubel.core.input_source import InputSource
from hubel.core.task import LabelFormat, find_task_name
from hubel.data.tabular.headers import (
    filter_by_role,
    has_role,
    normalize_header,
    require_single_column,
    resolve_column,
)
from hubel.data.tabular.label_sources import pop_suggestion_flags
from hubel.data.tabular.labels import (
    BOOLEAN_CELLS,
    ERROR_CELLS,
    VERBATIM_FORMATS,
    Columns,
    get_requested_format,
    has_text_labels,
    parse_binary_columns,
    parse_class_column,
    parse_verbatim_column,
)
from hubel.data.tabular.measurements import (
    find_number_columns,
    is_measurement_column,
    parse_number_column,
)
from hubel.data.tabular.splits import infer_path_splits, pop_split_column
from hubel.data.tabular.structured_cells import create_detection_error
from hubel.errors import DataError, NoLabelsError, UnreadableError
from hubel.utils.logging import format_count, logger

# The input of each row, or the reason why it has none.
RowInputs = Sequence[InputSource | UnreadableError]

# With fewer distinct inputs per row than this, a table has one row per label.
_MIN_DISTINCT_FRACTION = 0.9
_BOX_HEADERS = ({"xmin", "ymin", "xmax", "ymax"}, {"x1", "y1", "x2", "y2"}, {"bbox"})


def build_dataset(
    table_name: str,
    inputs: RowInputs,
    columns: Columns,
    options: ReadOptions,
    *,
    path_cells: Sequence[str] = (),
    has_decimal_comma: bool = False,
) -> Dataset:
    """Join each row's input with its labels, split and group.

    Args:
        table_name: The name of the table in messages.
        inputs: One entry per row.
        columns: All columns except the one that `inputs` came from.
        options: The columns and the task that the user has specified.
        path_cells: The path of each row as the table has it, if `inputs` came from paths. Without
            a split column, the paths determine the splits.
        has_decimal_comma: Whether `1,5` is one label.

    Raises:
        DataError: If the label column is missing or ambiguous, or a cell is invalid.
    """
    # Rows without an input, such as a row of totals, say nothing about the columns.
    has_input = [isinstance(source, InputSource) for source in inputs]
    if not any(has_input):
        return Dataset(table_name, [], skipped=cast(list[UnreadableError], list(inputs)))
    label_headers = filter_by_role(columns, "label")
    columns = {header: list(compress(cells, has_input)) for header, cells in columns.items()}
    suggestion_flags = pop_suggestion_flags(columns, options, table_name)
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    if label_headers and options.label_column is None and not columns.keys() & label_headers:
        raise NoLabelsError(
            f"In {table_name}, the column '{label_headers[0]}' is empty. "
            "Fill it, or choose another with --label-column."
        )
    sources = cast(list[InputSource], list(compress(inputs, has_input)))
    is_prediction = options.label_column == NO_LABEL_COLUMN and sources[0].text is not None
    splits = None if is_prediction else pop_split_column(columns, options, table_name)
    group_ids = _pop_group_ids(columns, options, table_name) or [""] * len(sources)
    label_rows, label_format = _read_labels(
        columns, options, table_name, sources, has_decimal_comma
    )
    if splits is None and path_cells:
        known_labels = [labels or () for labels in label_rows]
        names = [source.name for source in sources]
        cells = list(compress(path_cells, has_input))
        splits = infer_path_splits(names, known_labels)
        if splits is None and not all(map(str.endswith, names, cells)):
            splits = infer_path_splits(cells, known_labels)

    dataset = Dataset(table_name, [], options.task_name or find_task_name(label_format))
    splits = splits or ["train"] * len(sources)
    suggestion_flags = suggestion_flags or [False] * len(sources)
    rows = zip(label_rows, splits, group_ids, suggestion_flags, strict=True)
    for source in inputs:
        if isinstance(source, UnreadableError):
            dataset.skipped.append(source)
            continue
        labels, split, group_id, is_suggestion = next(rows)
        if labels or (labels is not None and label_format is LabelFormat.CLASS_LIST):
            dataset.samples.append(Sample(source, labels, split, group_id, is_suggestion))
        elif split != "test":
            sample = Sample(source, (), split, group_id)
            dataset.skipped.append(MissingLabelError(sample, "its row has no label"))
    if _count_distinct_inputs(sources) < len(sources):
        if options.task_name is None and _has_box_columns(columns):
            raise create_detection_error(table_name, "a table of bounding boxes")
        if label_format in (LabelFormat.CLASS_LIST, LabelFormat.STRING_LIST):
            dataset.samples = _merge_repeated_inputs(dataset.samples)
        elif options.task_name is None and label_format is not LabelFormat.NUMBER:
            _check_repeated_inputs(dataset)

    empty_count = sum(not sample.labels for sample in dataset.samples)
    if 0 < empty_count < len(sources):
        logger.info(
            f"Treating {format_count(empty_count, 'row')} with no label as negative for all labels."
        )
    return dataset


def _count_distinct_inputs(sources: Sequence[InputSource]) -> int:
    return len({source.name for source in sources})


def _has_box_columns(columns: Columns) -> bool:
    headers = set(map(normalize_header, columns))
    return any(names <= headers for names in _BOX_HEADERS)


def _pop_group_ids(
    columns: dict[str, list[str]], options: ReadOptions, table_name: str
) -> Sequence[str] | None:
    if options.group_column:
        return columns.pop(resolve_column(options.group_column, columns, table_name))
    candidates = [name for name in filter_by_role(columns, "group") if name != options.label_column]
    other_headers = [header for header in columns if header not in candidates]
    # `subject` or `speaker` may be the label column, unless another column clearly is.
    if not (options.label_column or filter_by_role(other_headers, "label")):
        binary_headers = _find_binary_columns(columns)
        candidates = [
            name
            for name in candidates
            if normalize_header(name) == "group" or (binary_headers and name not in binary_headers)
        ]
    if not candidates or not other_headers:
        return None
    # Prefer a column called `group`, and otherwise the one with the fewest distinct values.
    header = min(
        candidates, key=lambda name: (normalize_header(name) != "group", len(set(columns[name])))
    )
    logger.info(f"Rows with the same '{header}' are kept in the same split.")
    return columns.pop(header)


def _find_binary_columns(columns: Columns) -> list[str]:
    """Return the 0/1 columns if there are several. Their invalid cells are reported when parsed."""
    if len(columns) < 2:
        return []
    headers = []
    for header, cells in columns.items():
        counts = Counter(filter(None, cells))
        invalid_count = sum(counts[cell] for cell in counts if cell.lower() not in BOOLEAN_CELLS)
        if 4 * invalid_count <= counts.total():
            headers.append(header)
    return headers if len(headers) > 1 else []


def _read_labels(
    columns: Columns,
    options: ReadOptions,
    table_name: str,
    sources: Sequence[InputSource],
    has_decimal_comma: bool,
) -> tuple[Sequence[tuple[str, ...] | None], LabelFormat]:
    """Return the labels of each row, or None if a spreadsheet error makes them unknown."""
    if options.label_column == NO_LABEL_COLUMN:
        return [()] * len(sources), LabelFormat.CLASS_LIST
    label_format = get_requested_format(options)
    if label_format is None and _has_captions(columns, options, sources):
        label_format = LabelFormat.STRING_LIST
    if label_format and label_format in VERBATIM_FORMATS:
        headers = [_select_verbatim_column(columns, options, table_name, label_format)]
    elif label_format is LabelFormat.NUMBER:
        headers = [_select_number_column(columns, options, table_name)]
    else:
        headers = _select_class_columns(columns, options, table_name)
        if not (label_format or headers[1:]) and is_measurement_column(
            headers[0], columns[headers[0]]
        ):
            label_format = LabelFormat.NUMBER

    columns = {header: columns[header] for header in headers}
    is_known = list(map(ERROR_CELLS.isdisjoint, zip(*columns.values(), strict=True)))
    columns = {header: list(compress(cells, is_known)) for header, cells in columns.items()}
    if label_format and label_format in VERBATIM_FORMATS:
        parsed = parse_verbatim_column(columns[headers[0]], label_format)
    elif label_format is LabelFormat.NUMBER:
        cells = columns[headers[0]]
        parsed = parse_number_column(cells, table_name, has_decimal_comma=has_decimal_comma)
    elif len(headers) > 1:
        parsed = parse_binary_columns(columns, label_format, table_name)
    else:
        distinct_count = _count_distinct_inputs(sources)
        parsed = parse_class_column(
            columns[headers[0]],
            label_format,
            table_name,
            has_row_per_label=distinct_count < _MIN_DISTINCT_FRACTION * len(sources),
            has_decimal_comma=has_decimal_comma,
        )
    rows = iter(parsed.rows)
    return [next(rows) if has_labels else None for has_labels in is_known], parsed.label_format


def _has_captions(columns: Columns, options: ReadOptions, sources: Sequence[InputSource]) -> bool:
    if sources[0].text is not None:
        return False
    if options.label_column:
        return has_role(options.label_column, "caption")
    return bool(filter_by_role(columns, "caption")) and not filter_by_role(columns, "label")


def _select_verbatim_column(
    columns: Columns, options: ReadOptions, table_name: str, label_format: LabelFormat
) -> str:
    _require_columns(columns, table_name)
    if options.label_column:
        return resolve_column(options.label_column, columns, table_name)
    label_headers = filter_by_role(columns, "label")
    text_headers = filter_by_role(columns, "text") if has_text_labels(options) else []
    if label_format is LabelFormat.STRING_LIST:
        candidates = filter_by_role(columns, "caption") or text_headers or label_headers
    else:
        candidates = label_headers or text_headers
    return require_single_column(candidates or list(columns), "label", table_name)


def _select_number_column(columns: Columns, options: ReadOptions, table_name: str) -> str:
    _require_columns(columns, table_name)
    if options.label_column:
        return resolve_column(options.label_column, columns, table_name)
    return require_single_column(find_number_columns(columns), "label", table_name)


def _select_class_columns(columns: Columns, options: ReadOptions, table_name: str) -> list[str]:
    """Return one column of class names, or several 0/1 columns."""
    if requested := options.label_column:
        is_one_header = normalize_header(requested) in map(normalize_header, columns)
        names = [requested] if is_one_header else requested.split(",")
        return [resolve_column(name, columns, table_name) for name in names]
    _require_columns(columns, table_name)
    candidates = filter_by_role(columns, "label")
    binary_headers = _find_binary_columns(columns)
    # A column in which no value repeats holds IDs or descriptions rather than classes.
    repeating_headers = [name for name, cells in columns.items() if len(set(cells)) < len(cells)]
    is_multilabel = get_requested_format(options) is LabelFormat.CLASS_LIST
    has_only_binary = set(repeating_headers) <= set(binary_headers)
    if binary_headers and not candidates and (is_multilabel or has_only_binary):
        return binary_headers
    # Among many 0/1 columns, one called `target` may be a class like the others.
    is_among_binary = len(binary_headers) > 2 and set(candidates) < set(binary_headers)
    if is_among_binary and "label" not in map(normalize_header, candidates):
        candidates = []

    # Beside a column of measurements, one that repeats may be a camera or a site.
    if not candidates and repeating_headers:
        candidates = [
            header
            for header, cells in columns.items()
            if header in repeating_headers
            or (normalize_header(header) == "value" and is_measurement_column(header, cells))
        ]
    candidates = candidates or list(columns)
    hint = " If the 0/1 columns are all labels, pass --task multilabel." if binary_headers else ""
    header = require_single_column(candidates, "label", table_name, hint)
    if len(columns) > 1 and not has_role(header, "label"):
        logger.info(f"Reading the labels from the column '{header}'.")
    return [header]


def _require_columns(columns: Columns, table_name: str) -> None:
    if not columns:
        raise NoLabelsError(
            f"{table_name} has no label column. Add one with the header 'label', or choose one "
            "with --label-column."
        )


def _group_by_input(samples: list[Sample]) -> list[list[Sample]]:
    groups: dict[tuple[str, Split], list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[sample.source.name, sample.split].append(sample)
    return list(groups.values())


def _merge_repeated_inputs(samples: list[Sample]) -> list[Sample]:
    """Return one sample per input, with the labels of all of its rows."""
    merged_samples = []
    for rows in _group_by_input(samples):
        labels = dict.fromkeys(label for row in rows for label in row.labels)
        is_suggestion = any(row.is_suggestion for row in rows)
        merged_samples.append(rows[0]._replace(labels=tuple(labels), is_suggestion=is_suggestion))
    return merged_samples


def _check_repeated_inputs(dataset: Dataset) -> None:
    """Reject a table with too many conflicting rows for them to be labeling errors."""
    groups = _group_by_input(dataset.samples)
    conflicts = [
        rows[0].source.name
        for rows in groups
        if len(rows) > 1 and len({row.labels for row in rows}) > 1
    ]
    if len(conflicts) > max(len(groups) / 10, 1):
        raise DataError(
            f"{dataset.name} gives {format_count(len(conflicts), 'file')} different labels on "
            f"different rows, such as {conflicts[0]}. Pass --task multilabel if all of them apply, "
            "or --task label to keep each row as a sample."
        )
