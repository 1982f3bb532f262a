"""The edits that a user can make, each as the JSON that the page sends."""

from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from hubel.errors import UsageError
from hubel.labeling.annotations import Annotation, Annotations, Labels
from hubel.labeling.state import LearningState
from hubel.utils.logging import format_count


class EditResult(NamedTuple):
    """The outcome of an edit.

    Attributes:
        annotations: The new version.
        description: The edit in words.
        conflicts: The images that were left unchanged, because they had been edited meanwhile.
        class_name: The stored spelling of a class that was created.
    """

    annotations: Annotations
    description: str
    conflicts: tuple[int, ...] = ()
    class_name: str | None = None


class Assignment(BaseModel):
    """The decision about one image.

    Attributes:
        index: The image.
        labels: Its classes, or None to skip it.
        previous_labels: The `saved_labels` that the user saw, which reveal a concurrent edit.
    """

    index: int = Field(ge=0)
    labels: Labels | None
    previous_labels: Labels | None = None


class AssignLabels(BaseModel):
    """Labels or skips images, and those of their duplicates that had the same label."""

    type: Literal["assign"] = "assign"
    assignments: list[Assignment] = Field(min_length=1)
    is_review: bool = False

    def apply_edit(self, state: LearningState) -> EditResult:
        """Return the result, or raise `UsageError` if an image or a class does not exist."""
        annotations, group_ids = state.annotations, state.snapshot.group_ids
        updates: dict[int, Annotation] = {}
        duplicate_updates: dict[int, Annotation] = {}
        conflicts = []
        for assignment in self.assignments:
            index = assignment.index
            if index >= len(group_ids):
                raise UsageError(f"index={index} is not an image of the dataset.")
            labels, previous_labels = (
                None if names is None else annotations.resolve_labels(names)
                for names in (assignment.labels, assignment.previous_labels)
            )
            current_labels = annotations.items[index].user_labels
            if current_labels not in (None, labels, previous_labels):
                conflicts.append(index)
                continue
            is_reviewed = self.is_review and labels is not None
            updates[index] = Annotation(labels, is_skipped=labels is None, is_reviewed=is_reviewed)
            for other in np.flatnonzero(group_ids == group_ids[index]).tolist():
                other_labels = annotations.items[other].user_labels
                # A user may skip one of two labeled copies in order to keep the other.
                if other_labels is None or (labels is not None and other_labels == current_labels):
                    duplicate_updates[other] = updates[index]
        verb = "Skip" if all(entry.labels is None for entry in self.assignments) else "Label"
        return EditResult(
            annotations.update_items(duplicate_updates | updates),
            f"{verb} {format_count(len(updates), 'image')}",
            tuple(conflicts),
        )


class CreateClass(BaseModel):
    """Adds a class, unless it exists."""

    type: Literal["create_class"] = "create_class"
    name: str

    def apply_edit(self, state: LearningState) -> EditResult:
        """Return the result, or raise `UsageError` if `name` is invalid."""
        annotations = state.annotations.add_classes([self.name])
        class_name = annotations.find_class(self.name)
        return EditResult(annotations, f"Create '{class_name}'", class_name=class_name)


class RenameClass(BaseModel):
    """Renames a class, or merges it into `new_name` if that exists."""

    type: Literal["rename_class"] = "rename_class"
    name: str
    new_name: str

    def apply_edit(self, state: LearningState) -> EditResult:
        """Return the result, or raise `UsageError` if a name is invalid."""
        annotations = state.annotations.rename_class(self.name, self.new_name)
        is_merge = len(annotations.class_names) < len(state.annotations.class_names)
        template = "Merge '{}' into '{}'" if is_merge else "Rename '{}' to '{}'"
        return EditResult(annotations, template.format(self.name, self.new_name))


class DeleteClass(BaseModel):
    """Deletes an empty class."""

    type: Literal["delete_class"] = "delete_class"
    name: str

    def apply_edit(self, state: LearningState) -> EditResult:
        """Return the result, or raise `UsageError` if the user has put an image into the class."""
        return EditResult(state.annotations.delete_class(self.name), f"Delete '{self.name}'")


class SetOption(BaseModel):
    """Turns an attribute of `Annotations` on or off."""

    type: Literal["set_option"] = "set_option"
    name: Literal["is_multilabel", "saves_suggestions"]
    value: bool

    def apply_edit(self, state: LearningState) -> EditResult:
        """Return the result, or raise `UsageError` if the labels contradict the option."""
        verb = "Turn on" if self.value else "Turn off"
        if self.name == "is_multilabel":
            annotations = state.annotations.set_multilabel(self.value)
            return EditResult(annotations, f"{verb} several labels per image")
        annotations = replace(state.annotations.remove_suggestions(), saves_suggestions=self.value)
        return EditResult(annotations, f"{verb} training on suggestions")


Edit = Annotated[
    AssignLabels | CreateClass | RenameClass | DeleteClass | SetOption, Field(discriminator="type")
]
