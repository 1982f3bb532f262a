"""Compare Hubel's PGD attack with that of torchattacks, as whole processes.

Both get the same model, images, epsilon, step count and step size.
"""

from pathlib import Path

from common import (
    HUBEL,
    copy_data,
    create_parser,
    create_temporary_directory,
    measure_commands,
    measure_peer,
)

RECIPES = {"standard": "", "adversarial": "adversarial = 0.1\nepochs = 5"}


def compare_attacks(
    model: Path, dataset: Path, *, epsilon: str, steps: int, restarts: int, count: int
) -> None:
    """Attack `model` with both tools. The keyword arguments are flags of `hubel attack`."""
    attack_flags = ["--epsilon", epsilon, "--steps", steps, "--restarts", restarts]
    attack_flags += ["--count", count]
    hubel_flags = ["--method", "pgd", "--no-damage", "--precision", "float32", "--json"]
    with create_temporary_directory() as cache_directory:
        command = [*HUBEL, "attack", model, dataset, *hubel_flags, *attack_flags]
        hubel_run = measure_commands(command, cache_directory=cache_directory)
    with copy_data(dataset) as copy:
        peer_run = measure_peer("torchattacks_pgd", model, copy, *attack_flags)
    print(
        f"{model.name}: clean accuracy {hubel_run.result['clean']:.1%}. Robust accuracy is "
        f"{hubel_run.result['attacks']['pgd']['accuracy']:.1%} with Hubel in "
        f"{hubel_run.seconds:.0f} s, and {peer_run.result['accuracy']:.1%} with torchattacks in "
        f"{peer_run.seconds:.0f} s: speedup {peer_run.seconds / hubel_run.seconds:.1f}x",
        flush=True,
    )


def benchmark_adversarial_training(dataset: Path, model_directory: Path) -> None:
    model_directory.mkdir(parents=True, exist_ok=True)
    recipe = model_directory / "recipe.toml"
    for name, settings in RECIPES.items():
        model = model_directory / name
        recipe.write_text(f"scratch = true\neffort = 'fast'\n{settings}")
        flags = ["--recipe", recipe, "--out", model, "--overwrite", "--json"]
        run = measure_commands([*HUBEL, "train", dataset, *flags])
        print(f"{name}: trained in {run.seconds:.0f} s")
        compare_attacks(model, dataset, epsilon="0.1", steps=50, restarts=3, count=500)


def main() -> None:
    parser = create_parser(__doc__)
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    pgd = subparsers.add_parser("pgd", help="attack an existing model")
    pgd.add_argument("model", type=Path)
    pgd.add_argument("dataset", type=Path, help="a directory of labeled test images")
    pgd.add_argument("--epsilon", default="4/255")
    pgd.add_argument("--steps", type=int, default=10)
    pgd.add_argument("--restarts", type=int, default=1)
    pgd.add_argument("--count", type=int, default=200, help="the number of images")
    training = subparsers.add_parser(
        "adversarial-training", help="train a small network with and without it, and attack both"
    )
    training.add_argument("dataset", type=Path, help="a directory of Fashion-MNIST's IDX files")
    training.add_argument("--model-directory", type=Path, help="keep the models here")
    arguments = parser.parse_args()

    if arguments.benchmark == "pgd":
        compare_attacks(
            arguments.model,
            arguments.dataset,
            epsilon=arguments.epsilon,
            steps=arguments.steps,
            restarts=arguments.restarts,
            count=arguments.count,
        )
    else:
        with create_temporary_directory() as directory:
            model_directory = arguments.model_directory or directory
            benchmark_adversarial_training(arguments.dataset, model_directory)


if __name__ == "__main__":
    main()
