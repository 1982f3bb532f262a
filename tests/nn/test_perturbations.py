import pytest
import torch

from hubel.nn.perturbations import (
    PerturbationBudget,
    PgdStep,
    compute_overconfidence,
    create_adversarial_examples,
    create_fooling_images,
    run_pgd,
    sample_uniform_noise,
)

GRAY_IMAGES = torch.full((3, 3, 4, 4), 0.5)


def classify_by_brightness(images):
    brightness = images.mean((1, 2, 3))
    return torch.stack([-brightness, brightness], 1)


def run_steps(compute_step):
    budget = PerturbationBudget("linf", 0.1)
    return run_pgd(GRAY_IMAGES, compute_step, budget, GRAY_IMAGES, step_count=5, step_size=0.03)


def test_pgd_stops_at_the_boundary_of_the_budget():
    perturbation = run_steps(lambda current: PgdStep(torch.ones_like(current)))
    torch.testing.assert_close(perturbation, torch.full_like(GRAY_IMAGES, 0.1))


def test_pgd_drops_finished_images_and_stops_when_none_is_left():
    batch_sizes = []

    def drop_first_image(perturbation):
        batch_sizes.append(len(perturbation))
        return PgdStep(torch.ones_like(perturbation[1:]), torch.arange(len(perturbation)) > 0)

    assert len(run_steps(drop_first_image)) == 0
    assert batch_sizes == [3, 2, 1]


def test_evaluation_attack_reaches_the_worst_case_of_a_linear_classifier():
    noise = sample_uniform_noise(GRAY_IMAGES, 3, is_grayscale=False)
    targets = torch.tensor([0, 1, 1])
    examples = create_adversarial_examples(
        classify_by_brightness, GRAY_IMAGES, targets, 0.1, noise, is_evaluation=True
    )
    torch.testing.assert_close(examples.mean((1, 2, 3)), torch.tensor([0.6, 0.4, 0.4]))


def test_fooling_images_are_valid_images():
    images = create_fooling_images(classify_by_brightness, GRAY_IMAGES, 5, 2)
    assert images.shape == (5, 3, 4, 4)
    torch.testing.assert_close(images, images.clamp(0, 1))


def test_grayscale_noise_has_equal_channels():
    noise = sample_uniform_noise(GRAY_IMAGES, 2, is_grayscale=True)
    assert torch.equal(noise[:, 0], noise[:, 2])


def test_overconfidence_is_zero_only_for_uniform_predictions():
    uniform, confident = compute_overconfidence(torch.tensor([[2.0, 2.0], [5.0, 0.0]])).tolist()
    assert uniform == pytest.approx(0, abs=1e-6)
    assert confident > 1
