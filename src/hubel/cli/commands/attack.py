"""`hubel attack`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import print_json, print_lines, print_table
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import derive_dataset_name

if TYPE_CHECKING:
    from hubel.analysis.robustness.result import RobustnessResult


def run_attack(
    model: options.TorchModelArgument,
    data: options.DataArgument,
    methods: Annotated[
        list[str] | None,
        create_option(
            "--method", "NAME", "fgsm, pgd or szegedy. Repeatable. Default: fgsm and pgd."
        ),
    ] = None,
    epsilon: Annotated[
        str | None, create_option("--epsilon", "E", "The perturbation budget. Default: 4/255.")
    ] = None,
    norm: Annotated[
        str | None, create_option("--norm", "NAME", "The norm of the budget: linf or l2.")
    ] = None,
    step_count: Annotated[
        int | None, create_option("--steps", "N", "The number of PGD steps. Default: 10.")
    ] = None,
    restart_count: Annotated[
        int | None, create_option("--restarts", "N", "The number of random starts of PGD.")
    ] = None,
    target: Annotated[
        str | None, create_option("--target", "CLASS", "The class of a targeted attack, or random.")
    ] = None,
    transfer: Annotated[
        str | None, create_option("--transfer", "MODEL", "Also test the examples on this model.")
    ] = None,
    sample_count: Annotated[
        int | None, create_option("--count", "N", "The number of images to attack. Default: 200.")
    ] = None,
    test_corruptions: Annotated[
        bool,
        Option(
            "--damage/--no-damage", help="Test corruptions: blur, noise, JPEG, lighting, rotation."
        ),
    ] = True,
    seed: options.SeedOption = None,
    output_directory: Annotated[
        Path | None, create_option("--out", "DIR", "Write the examples as PNG, and a report.")
    ] = None,
    report_path: options.ReportOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Measure robustness to adversarial examples and corruptions."""
    from hubel.api.arguments import check_outside_data
    from hubel.config.attack import AttackConfig
    from hubel.reporting.html import INDEX_FILE, check_output_directory
    from hubel.reporting.pages.attack import write_adversarial_examples, write_attack_report

    attack_fields = options.omit_unset(
        methods=methods or None,
        epsilon=epsilon,
        norm=norm and norm.lower(),
        steps=step_count,
        restarts=restart_count,
        target=target,
        count=sample_count,
        seed=seed,
    )
    writer = OutputWriter("attack", overwrite=overwrite)
    if output_directory:
        report_path = report_path or output_directory / INDEX_FILE
        check_outside_data(output_directory, data)
        check_output_directory(output_directory)
        for method in AttackConfig.create(**attack_fields).methods:
            writer.check_paths(*(output_directory / method).glob("*/[0-9]*-*.png"))
    if report_path:
        check_outside_data(report_path, data)
        writer.check_paths(report_path)
    result = hubel.attack(
        hubel.load(model, device, precision),
        data,
        transfer=None if transfer is None else hubel.load(transfer, device, precision),
        damage=test_corruptions,
        curves=bool(report_path),
        **attack_fields,
    )
    with writer:
        record = result.to_json()
        if output_directory:
            record["examples"] = write_adversarial_examples(output_directory, result, writer)
        if report_path:
            write_attack_report(report_path, result, derive_dataset_name(model), writer)
        if as_json:
            print_json(record)
        else:
            _print_tables(result)


def _print_tables(result: "RobustnessResult") -> None:
    from hubel.reporting.pages import attack

    print_lines(f"{attack.format_threat_model(result)}:", "")
    print_table(*attack.create_attack_table(result))
    if result.corruptions:
        print_lines("")
        print_table(*attack.create_corruption_table(result), text_column_count=2)
