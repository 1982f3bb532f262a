"""Describes how two listings of a dataset differ, for the error that `--resume` raises."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from hubel.utils.logging import format_count

_ANNOTATION_FIELDS = ("label", "split", "group")
_CONTENT_FIELDS = ("size", "digest")


class SampleRecord(NamedTuple):
    """What identifies one sample. A field is None where its value is unknown."""

    location: str
    label: str
    split: str | None = None
    group: str | None = None
    # In bytes. It stands in for the digest of a file that the run has not read.
    size: int | None = None
    digest: str | None = None


# From the most specific to the least, so that a moved or renumbered sample matches by its digest.
_MATCH_KEYS: list[Callable[[SampleRecord], Hashable]] = [
    lambda record: record.digest and (record.digest, record.location, record.label),
    lambda record: record.digest and (record.digest, record.location),
    lambda record: record.digest and (record.digest, record.label),
    lambda record: record.digest,
    lambda record: record.location,
]


def has_record_changed(previous: SampleRecord, current: SampleRecord) -> bool:
    """Return whether any known field differs. Locations are ignored, so a dataset may be moved."""
    return _has_changed_fields(previous, current, *_ANNOTATION_FIELDS, *_CONTENT_FIELDS)


def describe_changes(
    previous: Sequence[SampleRecord],
    current: Sequence[SampleRecord],
    noun: str,
    is_added: Callable[[int], bool] = lambda index: True,
) -> list[str]:
    """Return one clause for each kind of change, with a count and an example.

    Args:
        previous: The records of the run.
        current: The records of the dataset as it is now.
        noun: What the clauses call one sample.
        is_added: Decides whether an unmatched index into `current` counts as an addition.
    """
    matches = _match_records(previous, current)
    pairs = [(previous[index], current[matches[index]]) for index in sorted(matches)]
    changes = []
    for field in _ANNOTATION_FIELDS:
        if changed_pairs := [pair for pair in pairs if _has_changed_fields(*pair, field)]:
            before, after = changed_pairs[0]
            verb = "differs" if len(changed_pairs) == 1 else "differ"
            changes.append(
                f"{format_count(len(changed_pairs), field)} {verb}, such as {after.location}: "
                f"was {getattr(before, field)!r}, now {getattr(after, field)!r}"
            )
    unmatched_indices = sorted(set(range(len(current))) - set(matches.values()))
    records_by_change = {
        "modified": [
            after for before, after in pairs if _has_changed_fields(before, after, *_CONTENT_FIELDS)
        ],
        "added": [current[index] for index in unmatched_indices if is_added(index)],
        "removed": [record for index, record in enumerate(previous) if index not in matches],
    }
    for change, records in records_by_change.items():
        if records:
            verb = "was" if len(records) == 1 else "were"
            changes.append(
                f"{format_count(len(records), noun)} {verb} {change}, such as {records[0].location}"
            )
    return changes


def _has_changed_fields(previous: SampleRecord, current: SampleRecord, *fields: str) -> bool:
    values = ((getattr(previous, field), getattr(current, field)) for field in fields)
    return any(None not in (before, after) and before != after for before, after in values)


def _match_records(
    previous: Sequence[SampleRecord], current: Sequence[SampleRecord]
) -> dict[int, int]:
    """Map indices into `previous` to indices into `current`."""
    matches: dict[int, int] = {}
    for get_key in _MATCH_KEYS:
        matched_indices = set(matches.values())
        indices_by_key: dict[Hashable, deque[int]] = defaultdict(deque)
        for index, record in enumerate(current):
            if index not in matched_indices and (key := get_key(record)):
                indices_by_key[key].append(index)
        for index, record in enumerate(previous):
            if index not in matches and (indices := indices_by_key.get(get_key(record))):
                matches[index] = indices.popleft()
    return matches
