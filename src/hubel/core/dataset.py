"""`Dataset`, the table of samples that every reader produces."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self

from hubel.config.recipe import Recipe
from hubel.config.registry import MODALITIES, TASKS
from hubel.core.input_source import InputSource
from hubel.errors import UnreadableError

if TYPE_CHECKING:
    from hubel.core.modality import Modality
    from hubel.core.task import Task

Split = Literal["train", "valid", "test"]

# As `ReadOptions.label_column`: read the inputs without labels.
NO_LABEL_COLUMN = ""


class Sample(NamedTuple):
    """One input with its labels.

    Attributes:
        source: The input.
        labels: Its labels, as text.
        split: The split that the data assigns it to.
        group_id: Samples that share one are never split apart.
        is_suggestion: Whether a model suggested `labels`. Such a sample is never scored.
    """

    source: InputSource
    labels: tuple[str, ...]
    split: Split = "train"
    group_id: str = ""
    is_suggestion: bool = False


class MissingLabelError(UnreadableError):
    """The input of `sample` exists, but training must skip it, because it has no label."""

    def __init__(self, sample: Sample, reason: str) -> None:
        super().__init__(sample.source.name, reason)
        self.sample = sample
        self.args = sample, reason  # Pickling calls the constructor with these.


@dataclass
class Dataset:
    """Samples that are listed, but not yet decoded.

    Attributes:
        name: The name of the source in messages.
        samples: The samples of all splits.
        task_name: A key of `TASKS`.
        modality_name: A key of `MODALITIES`.
        skipped: The inputs that could not be listed, each with the reason.
        unlabeled_samples: Inputs without labels, for self-supervised pretraining or an audit.
        source_format: A few words for the summary, such as `class directories` or `CSV table`.
        unused_files: The paths of files that are no samples, by the reason, which completes a
            phrase such as "6 files": `with no row in labels.csv`.
        masks: The segmentation masks among those files.
    """

    name: str
    samples: list[Sample]
    task_name: str = field(default_factory=lambda: next(iter(TASKS)))
    modality_name: str = field(default_factory=lambda: next(iter(MODALITIES)))
    skipped: list[UnreadableError] = field(default_factory=list)
    unlabeled_samples: list[Sample] = field(default_factory=list)
    source_format: str = ""
    unused_files: dict[str, list[str]] = field(default_factory=dict)
    masks: list[InputSource] = field(default_factory=list)

    @property
    def modality(self) -> "Modality":
        """The modality that `modality_name` names."""
        return MODALITIES.load_class(self.modality_name)()

    @property
    def task_type(self) -> "type[Task]":
        """The class that `task_name` names."""
        return TASKS.load_class(self.task_name)

    def get_split(self, *splits: Split) -> list[Sample]:
        """Return the samples that belong to any of `splits`."""
        return [sample for sample in self.samples if sample.split in splits]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the user has specified about a source. A reader infers each field that is None."""

    modality_name: str | None = None
    task_name: str | None = None
    path_column: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    layout: str | None = None
    # The directory at which a table's paths start, if it is not the table's own.
    root_directory: Path | None = None

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        """Return the options among the fields of `recipe`."""
        return cls(
            modality_name=recipe.medium,
            task_name=recipe.task,
            path_column=recipe.path_column,
            text_column=recipe.text_column,
            label_column=recipe.label_column,
            group_column=recipe.group_column,
            encoding=recipe.encoding,
            sheet=recipe.sheet,
            layout=recipe.layout,
        )


class DatasetReader(Protocol):
    """Reads one kind of source. Register an implementation in `config.registry.READERS`."""

    def accepts_source(self, source: object) -> bool:
        """Return whether this reader handles `source`: a `Path`, a URL, or an in-memory object."""

    def read_dataset(self, source: object, options: ReadOptions) -> Dataset:
        """List the samples in `source`, or raise `DataError`."""
