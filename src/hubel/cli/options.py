"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from hubel.config.registry import MODALITIES, TASKS, Registry
from hubel.errors import UsageError
from hubel.utils.paths import derive_dataset_name


def create_option(flag: str, metavar: str, help_text: str, **settings: Any) -> Any:
    """Return an option that takes a value. `settings` go to `typer.Option`."""
    return Option(flag, metavar=metavar, help=help_text, **settings)


def _create_registry_option(flag: str, registry: Registry[Any]) -> Any:
    """Return an option whose value is checked against `registry` when the command runs."""

    def check_name(name: str | None) -> str | None:
        try:
            return None if name is None else registry.check_name(name)
        except ValueError as error:
            raise BadParameter(str(error)) from error

    *first_names, last_name = registry
    help_text = f"{', '.join(first_names)} or {last_name}."
    return create_option(flag, "NAME", help_text, callback=check_name)


def omit_unset(**options: object) -> dict[str, Any]:
    """Return the `options` that are not None, so that the callee's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}


def get_default_output_path(data: str, suffix: str) -> Path:
    """Return the dataset's name plus `suffix`, in the working directory or else beside `data`."""
    from hubel.api.arguments import find_enclosing_data_directory

    path = Path(derive_dataset_name(data) + suffix)
    if find_enclosing_data_directory(path, data):
        return Path(data).expanduser().resolve().parent / path
    return path


def check_distinct_from_report(flag: str, path: Path | None, report_path: Path | None) -> None:
    """Raise `UsageError` if the `path` of `flag` is also the value of `--report`."""
    if path and report_path and path.resolve() == report_path.resolve():
        raise UsageError(f"{flag} and --report are both {report_path}. Use different paths.")


def parse_rate(name: str, text: str) -> float:
    """Return the fraction in `0.95` or `95%`. `name` is the parameter that has this value."""
    try:
        return round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 12)
    except ValueError as error:
        flag = "--" + name.replace("_", "-")
        raise UsageError(f"{flag} '{text}' is invalid. Expected 0.95 or 95%.") from error


def parse_recall(text: str) -> tuple[str, float]:
    """Return the class name and the recall in `cat=0.95` or `cat=95%`."""
    try:
        class_name, recall = text.rsplit("=", 1)
        return class_name, parse_rate("recall", recall)
    except (ValueError, UsageError) as error:
        raise UsageError(
            f"--recall '{text}' is invalid. Expected a class and a recall, as in cat=0.95."
        ) from error


# These are strings, because `Path` would collapse the double slash of a URL.
DataArgument = Annotated[str, Argument(help="Class directories, a table, an archive or arrays.")]
ModelArgument = Annotated[str, Argument(help="A model directory, .onnx file or timm name.")]
TorchModelArgument = Annotated[str, Argument(help="A model directory or timm name.")]

JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]
OverwriteFlag = Annotated[bool, Option("--overwrite", help="Replace modified or unrelated files.")]
ReportOption = Annotated[
    Path | None, create_option("--report", "FILE.html", "Write an HTML report.")
]

HostOption = Annotated[
    str, create_option("--host", "HOST", "Any address but loopback requires a token.")
]
PortOption = Annotated[
    int, create_option("--port", "N", "0 selects a free port.", min=0, max=65535)
]

DeviceOption = Annotated[str | None, create_option("--device", "NAME", "cpu, cuda, cuda:1 or mps.")]
DeviceCountOption = Annotated[
    int | None, create_option("--devices", "N", "Run data-parallel in N processes.", min=1)
]
PrecisionOption = Annotated[
    Literal["float32", "bfloat16"] | None,
    create_option("--precision", "DTYPE", "float32 or bfloat16."),
]
EffortOption = Annotated[
    Literal["fast", "default", "best"] | None,
    create_option("--effort", "LEVEL", "fast, default or best."),
]
SeedOption = Annotated[int | None, create_option("--seed", "N", "The random seed.")]
ArchitectureOption = Annotated[
    str | None, create_option("--arch", "NAME", "An architecture, a weights file or a saved model.")
]
ModalityOption = Annotated[str | None, _create_registry_option("--medium", MODALITIES)]
TaskOption = Annotated[str | None, _create_registry_option("--task", TASKS)]

PathColumnOption = Annotated[
    str | None, create_option("--path-column", "NAME", "The table column with file paths.")
]
TextColumnOption = Annotated[
    str | None, create_option("--text-column", "NAME", "The table column with input texts.")
]
LabelColumnOption = Annotated[
    str | None,
    create_option("--label-column", "NAME", "The label column, or 0/1 columns as a,b,c."),
]
GroupColumnOption = Annotated[
    str | None, create_option("--group-column", "NAME", "Rows with equal values stay in one split.")
]
InputsArgument = Annotated[
    list[str] | None,
    Argument(
        help="Files, directories or globs. A text model also takes quoted texts, tables, "
        "or - for one text per line of standard input."
    ),
]
FrameIntervalOption = Annotated[
    float,
    create_option("--every", "SECONDS", "How often an image model takes a frame of a video."),
]
EncodingOption = Annotated[
    str | None, create_option("--encoding", "NAME", "A table's encoding, such as cp1252.")
]
SheetOption = Annotated[
    str | None, create_option("--sheet", "NAME", "The worksheet of a workbook.")
]
LayoutOption = Annotated[
    str | None, create_option("--layout", "PATTERN", "The label in a path, as in '*/{label}'.")
]
