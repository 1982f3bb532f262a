"""The Typer application, with the commands in the order of `hubel --help`."""

from typing import Annotated

import typer

from hubel import __version__, ranks
from hubel.cli.commands.attack import run_attack
from hubel.cli.commands.audit import run_audit
from hubel.cli.commands.cache import run_cache
from hubel.cli.commands.calibrate import run_calibrate
from hubel.cli.commands.compare import run_compare
from hubel.cli.commands.demo import run_demo
from hubel.cli.commands.embed import run_embed
from hubel.cli.commands.evaluate import run_evaluate
from hubel.cli.commands.explain import run_explain
from hubel.cli.commands.export import run_export
from hubel.cli.commands.filter import run_filter
from hubel.cli.commands.fool import run_fool
from hubel.cli.commands.inspect import run_inspect
from hubel.cli.commands.label import run_label
from hubel.cli.commands.predict import run_predict
from hubel.cli.commands.serve import run_serve
from hubel.cli.commands.train import run_train
from hubel.errors import UsageError

_DISTRIBUTED_COMMANDS = ("train", "evaluate", "predict")

app = typer.Typer(
    help="Train, evaluate and deploy neural networks on your own data.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("demo")(run_demo)
app.command("label")(run_label)
app.command("train")(run_train)
app.command("evaluate")(run_evaluate)
app.command("calibrate")(run_calibrate)
app.command("predict")(run_predict)
app.command("embed")(run_embed)
app.command("audit")(run_audit)
app.command("explain")(run_explain)
app.command("attack")(run_attack)
app.command("fool")(run_fool)
app.command("compare")(run_compare)
app.command("export")(run_export)
app.command("serve")(run_serve)
app.command("inspect")(run_inspect)
app.command("filter")(run_filter)
app.command("cache")(run_cache)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hubel {__version__}")
        raise typer.Exit


@app.callback()
def _check_world_size(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Show the version and exit."),
    ] = False,
) -> None:
    world_size = ranks.get_launched_world_size()
    if world_size > 1 and context.invoked_subcommand not in _DISTRIBUTED_COMMANDS:
        raise UsageError(
            f"{context.invoked_subcommand} was launched on {world_size} ranks. "
            "Only train, evaluate and predict run on several ranks."
        )
