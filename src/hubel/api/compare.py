"""`hubel.compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hubel.api.arguments import announce_dataset, check_outside_data, is_torch_module
from hubel.config.comparison import SEARCH_NAME, TimeLimit, create_method_configs
from hubel.config.recipe import Recipe
from hubel.config.validation import parse_name_list
from hubel.core.capabilities import Capability
from hubel.core.dataset import Dataset, ReadOptions
from hubel.data.loading import DataSource, load_dataset, load_held_out_dataset
from hubel.errors import DataError, UsageError
from hubel.reporting.pages import comparison as report
from hubel.utils.extras import require_extra
from hubel.utils.logging import logger
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.analysis.comparison.result import Comparison


@isolate_call
def compare(
    data: DataSource,
    out: PathArgument | None = None,
    *,
    test: DataSource | None = None,
    methods: str | Sequence[str] = (),
    add: Any = (),
    time: TimeLimit | Mapping[str, TimeLimit] | None = None,
    search: TimeLimit | None = None,
    overwrite: bool = False,
    **fields: Any,
) -> "Comparison":
    """Train CNNs and classical baselines on one split, and score all on the same test images.

    Args:
        data: Images with one label each.
        out: A directory for the table, the plot and the report. The table is updated after
            each method.
        test: The test data. By default, the test split of `data`, or a held-out part.
        methods: The built-in methods to run. By default, all.
        add: Further methods: architecture names, recipes, recipe files or `torch.nn.Module`s.
        time: A time limit for each method, or limits by method name.
        search: The time to spend on a hyperparameter search afterwards.
        overwrite: Whether to replace modified or unrelated files in `out`.
        **fields: Recipe fields that apply to every method.

    Returns:
        The results. `ranked` lists the methods that succeeded, most accurate first.

    Raises:
        DataError: If `data` is not a single-label image dataset.
        UsageError: If a method name, a time limit or a recipe field is invalid.
    """
    method_configs = create_method_configs(parse_name_list(methods), _list_added(add), time, fields)
    recipe = Recipe.create(**fields)
    search_seconds = Recipe.create(time=search).time
    if search_seconds:
        require_extra("compare", "optuna", "tomli_w")
    directory = None if out is None else Path(out).expanduser()
    writer = OutputWriter("compare", overwrite=overwrite)
    if directory:
        check_outside_data(directory, data, test)
        report.check_output_paths(directory, writer)
    dataset = _load_comparison_dataset(data, test, recipe)

    from hubel.analysis.comparison.result import Comparison
    from hubel.analysis.comparison.runner import report_failure, run_method
    from hubel.analysis.comparison.split import create_comparison_split

    split = create_comparison_split(dataset, recipe)
    comparison = Comparison.from_split(dataset.name, split)
    # An earlier comparison is kept until at least one method has succeeded.
    has_earlier_result = directory is not None and (directory / report.TABLE_FILE).exists()
    with writer:
        try:
            for method in method_configs:
                comparison.results.append(run_method(method, split))
                if directory and (comparison.ranked or not has_earlier_result):
                    report.write_table(directory, comparison, writer)
            if search_seconds:
                from hubel.analysis.comparison.search import search_recipe

                try:
                    search_recipe(comparison, split, recipe, search_seconds)
                except Exception as error:  # As for any method, the other results are kept.
                    comparison.results.append(report_failure(SEARCH_NAME, error))
        finally:
            if has_earlier_result and not comparison.ranked:
                logger.warning(f"No method succeeded, so the earlier results in {out} were kept.")
            elif directory and comparison.results:
                report.write_comparison(directory, comparison, writer)
    return comparison


def _list_added(add: Any) -> list[Any]:
    added = list(add) if isinstance(add, list | tuple) else [add]
    for method in added:
        if not (is_torch_module(method) or isinstance(method, str | Path | Recipe)):
            raise UsageError(
                f"`add` takes names, recipes and modules, not {type(method).__name__}."
            )
    return added


def _load_comparison_dataset(data: DataSource, test: DataSource | None, recipe: Recipe) -> Dataset:
    options = ReadOptions.from_recipe(recipe)
    dataset = load_dataset(data, options)
    if test is not None:
        test_dataset = load_held_out_dataset(test, options, ("test", "valid"))
        dataset.samples = dataset.get_split("train", "valid")
        dataset.samples += [sample._replace(split="test") for sample in test_dataset.samples]
        dataset.skipped += test_dataset.skipped
    announce_dataset(dataset, recipe)
    if Capability.COMPARISON not in dataset.modality.capabilities & dataset.task_type.capabilities:
        raise DataError(
            "compare requires images with one label each. For other data, run train with a "
            "different --arch or --effort."
        )
    return dataset
