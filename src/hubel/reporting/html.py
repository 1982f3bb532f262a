"""Renders a template as one HTML file that needs no network and runs no script."""

from pathlib import Path

from hubel import __version__
from hubel.errors import UsageError
from hubel.utils.logging import escape_control_characters
from hubel.utils.outputs import OutputWriter

# The name of the page in an output directory.
INDEX_FILE = "index.html"


def check_output_directory(directory: Path) -> None:
    """Raise `UsageError` if `directory` exists as a file."""
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"--out {directory} is a file. Expected a directory.")


def write_html(path: Path, template_name: str, writer: OutputWriter, **variables: object) -> Path:
    """Render a template, escaping HTML and control characters in all `variables`.

    Args:
        path: The file to write.
        template_name: A file in `templates/`.
        writer: Protects an existing file at `path`.
        **variables: The template's variables. Every template takes `title`, `subtitle` and `noun`.

    Returns:
        The path that holds the page, which differs from `path` if that file was protected.
    """
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hubel.reporting", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_plain_text,
    )
    environment.filters["percent"] = "{:.1%}".format
    html = environment.get_template(template_name).render(version=__version__, **variables)
    return writer.write_bytes(path, html.encode(errors="backslashreplace"))


def _escape_plain_text(value: object) -> object:
    # A macro returns `Markup`, a subclass of `str` whose line breaks must stay.
    return escape_control_characters(value) if type(value) is str else value
