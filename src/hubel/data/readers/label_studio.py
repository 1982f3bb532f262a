"""Label Studio's JSON export: a list of tasks, each with `data` and `annotations`.

Its CSV and JSON-MIN exports are flat, so the table readers handle them.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, override

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions
from hubel.core.task import LabelFormat
from hubel.data.readers.base import PathReader
from hubel.data.readers.json_records import create_record_table, load_json
from hubel.data.readers.table import read_annotation_table
from hubel.data.tabular.headers import require_single_column, resolve_column
from hubel.data.tabular.labels import VERBATIM_FORMATS, get_requested_format
from hubel.data.tabular.parsing import format_cell
from hubel.data.tabular.structured_cells import create_detection_error
from hubel.data.tabular.text_files import find_json_keys
from hubel.errors import DataError

# The keys of a result's `value` that label a whole input.
_LABEL_KEYS = ("choices", "taxonomy", "rating", "number", "text")
# The keys of a `value` that locate a region in an image, a text or a recording.
_REGION_KEYS = {"x", "points", "rle", "start", "sequence"}

# The labels of one annotation, by the name of the control that they were entered with.
_Annotation = dict[str, tuple[str, ...]]


class LabelStudioReader(PathReader):
    """Reads the labels that most annotations of a task have, or those of its ground truth."""

    @override
    def accepts_path(self, path: Path) -> bool:
        keys = find_json_keys(path, "data", "result", "annotations", "completions")
        return {"data", "result"} < keys

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        document = load_json(path, options)
        tasks = [document] if isinstance(document, dict) else document
        try:
            records = [{**task["data"]} for task in tasks]
            results = [_list_results(task) for task in tasks]
            annotations = [list(map(_parse_annotation, entries)) for entries in results]
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            raise DataError(
                f"{path} is not a Label Studio export. Expected a list of tasks, each with `data` "
                "and `annotations`."
            ) from error
        if options.label_column == NO_LABEL_COLUMN:
            table = create_record_table(path, records)
            return read_annotation_table(path, table, options, "Label Studio export")

        control_names = [name for entries in annotations for entry in entries for name in entry]
        if not control_names:
            if any(result for entries in results for result in entries):
                raise create_detection_error(path, "a Label Studio export of regions")
            raise DataError(f"No task in {path} is annotated. Submit annotations, then export.")
        control_name = _select_control(list(dict.fromkeys(control_names)), options, str(path))
        label_format = get_requested_format(options)
        reasons = {}
        for row_number, (record, entries) in enumerate(zip(records, annotations, strict=True), 1):
            votes = Counter(entry.get(control_name, ()) for entry in entries).most_common(2)
            labels = votes[0][0] if votes else ()
            if len(votes) > 1 and votes[0][1] == votes[1][1]:
                reasons[row_number] = "its annotations disagree"
            elif not (labels or (votes and label_format is LabelFormat.CLASS_LIST)):
                reasons[row_number] = "it is not annotated"
            is_verbatim = label_format in VERBATIM_FORMATS and len(labels) == 1
            record[control_name] = labels[0] if is_verbatim else labels
        table = create_record_table(path, records)
        table = replace(table, excluded_rows={number - 1: reasons[number] for number in reasons})
        options = replace(options, label_column=control_name)
        return read_annotation_table(path, table, options, "Label Studio export")


def _list_results(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Return the `result` of each annotation that counts."""
    annotations = task.get("annotations") or task.get("completions") or []
    annotations = [entry for entry in annotations if not entry.get("was_cancelled")]
    ground_truth = [entry for entry in annotations if entry.get("ground_truth")]
    return [entry["result"] for entry in ground_truth or annotations]


def _parse_annotation(results: list[dict[str, Any]]) -> _Annotation:
    annotation = {}
    for result in results:
        value = result.get("value", {})
        key = next((key for key in _LABEL_KEYS if key in value), None)
        if key and _REGION_KEYS.isdisjoint(value):
            entries = value[key] if isinstance(value[key], list) else [value[key]]
            labels = [
                "/".join(entry) if isinstance(entry, list) else format_cell(entry)
                for entry in entries
            ]
            annotation[str(result.get("from_name", "label"))] = tuple(sorted(labels))
    return annotation


def _select_control(names: list[str], options: ReadOptions, table_name: str) -> str:
    if options.label_column:
        return resolve_column(options.label_column, names, table_name)
    return require_single_column(names, "label", table_name)
