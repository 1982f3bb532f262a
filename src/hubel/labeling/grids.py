"""The grids that the page shows: their images, and a suggestion for each."""

from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np
from pydantic import BaseModel, Field

from hubel.core.types import IndexArray
from hubel.errors import UsageError
from hubel.labeling import selection
from hubel.labeling.annotations import Labels
from hubel.labeling.review import Finding, select_open_findings
from hubel.labeling.state import LearningState

MAX_GRID_SIZE = 100

View = Literal["next", "random", "suggested", "labeled", "similar", "skipped", "review"]

_SELECTORS = {
    "representative": selection.select_representative,
    "uncertain": selection.select_uncertain,
    "random": selection.select_random,
}


class GridQuery(BaseModel):
    """Which images to show.

    Attributes:
        view: `next` lets active learning choose. `suggested` and `labeled` are the pending and the
            labeled images of `class_name`, and `similar` are the neighbors of `image_index`.
        size: The number of images.
        offset: The number of leading images to omit, in a view that lists labeled images.
        class_name: The class, or None in `labeled` for all classes.
        image_index: The image.
    """

    view: View = "next"
    size: int = Field(default=18, ge=1, le=MAX_GRID_SIZE)
    offset: int = Field(default=0, ge=0)
    class_name: str | None = None
    image_index: int = Field(default=0, ge=0)


class Tile(TypedDict):
    """One image of a grid.

    Attributes:
        index: The image.
        name: Its name in the source.
        saved_labels: The user's labels, or None.
        labels: What confirming the tile saves: `saved_labels`, or else a suggestion, or None.
        alternative: The next most probable labels, or None.
        group_size: The number of images in its duplicate group.
        note: Why the tile is shown, or an empty string.
    """

    index: int
    name: str
    saved_labels: Labels | None
    labels: Labels | None
    alternative: Labels | None
    group_size: int
    note: str


class Grid(TypedDict):
    """A screenful of images.

    Attributes:
        kind: The view, or the strategy that `next` has chosen.
        tiles: The images.
        total: The number of images in the whole view.
        is_waiting: Whether the grid is empty only because a computation is still running.
    """

    kind: str
    tiles: list[Tile]
    total: int
    is_waiting: bool


def create_grid(
    state: LearningState, query: GridQuery, names: Sequence[str], findings: Sequence[Finding] | None
) -> Grid:
    """Select the images of `query`. `findings` is None while the audit is running.

    Raises:
        UsageError: If the class or the image of `query` does not exist.
    """
    if query.view == "review":
        open_findings = select_open_findings(findings or [], state.annotations)
        shown = open_findings[: query.size]
        tiles = _create_tiles(state, np.array([f.image_index for f in shown], np.intp), names)
        for tile, finding in zip(tiles, shown, strict=True):
            tile.update({"alternative": finding.alternative, "note": finding.note})
        return Grid(
            kind="review", tiles=tiles, total=len(open_findings), is_waiting=findings is None
        )
    kind: str = selection.choose_strategy(state) if query.view == "next" else query.view
    if kind in _SELECTORS:
        tiles = _create_tiles(state, _SELECTORS[kind](state, query.size), names)
        # With equal suggestions side by side, an exception stands out.
        tiles.sort(key=lambda tile: tile["labels"] or ())
        total = int(state.is_pending.sum())
    else:
        indices = _list_images(state, query)
        tiles = _create_tiles(state, indices[query.offset :][: query.size], names)
        total = len(indices)
    is_waiting = query.view in ("next", "suggested") and not (tiles or state.snapshot.is_complete)
    return Grid(kind=kind, tiles=tiles, total=total, is_waiting=is_waiting)


def _list_images(state: LearningState, query: GridQuery) -> IndexArray:
    annotations = state.annotations
    if query.view == "skipped":
        return np.flatnonzero(state.is_skipped)
    if query.view == "similar":
        if query.image_index >= len(state.is_pending):
            raise UsageError(f"image_index={query.image_index} is not an image of the dataset.")
        return selection.rank_similar(state, query.image_index)
    indices = np.flatnonzero(state.has_user_label)
    if query.view == "labeled" and query.class_name is None:
        return indices
    [class_name] = annotations.resolve_labels([query.class_name or ""])
    if query.view == "suggested":
        return selection.rank_class_candidates(state, class_name)
    is_member = [class_name in (annotations.items[index].labels or ()) for index in indices]
    return indices[np.array(is_member, bool)]


def _create_tiles(state: LearningState, indices: IndexArray, names: Sequence[str]) -> list[Tile]:
    group_ids = state.snapshot.group_ids
    group_sizes = np.bincount(group_ids)[group_ids[indices]].tolist()
    tiles = []
    entries = zip(indices.tolist(), state.suggest_labels(indices), group_sizes, strict=True)
    for index, suggestion, group_size in entries:
        saved_labels = state.annotations.items[index].user_labels
        tile = Tile(
            index=index,
            name=names[index],
            saved_labels=saved_labels,
            labels=suggestion if saved_labels is None else saved_labels,
            alternative=_find_alternative(state, index, suggestion)
            if saved_labels is None
            else None,
            group_size=group_size,
            note="",
        )
        tiles.append(tile)
    return tiles


def _find_alternative(state: LearningState, index: int, suggestion: Labels | None) -> Labels | None:
    """Return the most probable class besides `suggestion`, with one label per image."""
    if state.annotations.is_multilabel or not (state.head and state.snapshot.is_indexed[index]):
        return None
    [outputs] = state.compute_outputs(np.array([index]))
    ranked = ((state.annotations.class_names[column],) for column in np.argsort(-outputs))
    return next(labels for labels in ranked if labels != suggestion)
