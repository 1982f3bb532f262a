"""The image modality."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from hubel.config.recipe import Recipe
from hubel.config.trainer import AugmentationConfig
from hubel.core.dataset import Sample
from hubel.core.input_source import Content, InputSource
from hubel.core.modality import IMAGE_AUGMENTATION_FIELDS, ImageSize, SpatialModality
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.preprocessor import Preprocessor
from hubel.core.rendering import Renderer, Thumbnail
from hubel.core.types import Array
from hubel.errors import UnreadableError
from hubel.modalities.ffmpeg import VIDEO_SUFFIXES, has_container_signature
from hubel.modalities.image.decoding import has_image_header, read_upright_size
from hubel.modalities.image.dicom import has_dicom_signature, read_patient_id
from hubel.modalities.image.preprocessing import OVERSAMPLING, ImagePreprocessor
from hubel.utils.images import create_thumbnail

if TYPE_CHECKING:
    from hubel.data.array_store import ArrayStore
    from hubel.nn.network import Network
    from hubel.nn.transforms import Augmentation
    from hubel.runtime.device import DeviceContext


class ImageModality(SpatialModality):
    """Still images. At prediction time, a video is expanded to one image per interval."""

    name = "image"
    noun = "image"
    recipe_fields = IMAGE_AUGMENTATION_FIELDS | {
        *("size", "layers", "init", "normalise", "components", "rising_size"),
        *("bands", "tile", "adversarial", "fooling"),
    }
    preprocessor_type = ImagePreprocessor
    file_suffixes = frozenset(
        {
            *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".bmp", ".dib"),
            *(".webp", ".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", ".jp2", ".j2k"),
            *(".pbm", ".pgm", ".ppm", ".pnm", ".dcm", ".dicom", ".ima"),
        }
    )

    @override
    def has_file_signature(self, content: Content) -> bool:
        return isinstance(content, Path | bytes) and has_image_header(content)

    @override
    def matches_content(self, content: Content) -> bool:
        # Corrupt images, and those that need a Pillow plugin, match too: they must not need PyAV.
        is_container = isinstance(content, bytes) and has_container_signature(content)
        return not is_container or self.has_file_signature(content)

    @override
    def read_group_id(self, content: Content) -> str:
        if isinstance(content, bytes) and has_dicom_signature(content):
            return read_patient_id(content)
        return ""

    @override
    def can_expand(self, name: str) -> bool:
        return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES

    @override
    def expand_source(
        self, source: InputSource, preprocessor: Preprocessor, interval_seconds: float
    ) -> Iterator[InputSource | UnreadableError]:
        from hubel.modalities.video.decoding import sample_frames

        assert isinstance(preprocessor, ImagePreprocessor)
        min_size = OVERSAMPLING * max(preprocessor.shape)
        try:
            content = source.load_content(streaming=True)
            for timestamp, frame in sample_frames(
                source.name, content, interval_seconds, min_size, is_legacy=preprocessor.is_legacy
            ):
                yield InputSource(source.name, frame, round(timestamp, 3))
        except UnreadableError as error:
            yield error

    @override
    def create_plan(self, request: PlanRequest) -> TrainingPlan:
        from hubel.modalities.image.planning import create_image_plan
        from hubel.modalities.image.tiling import create_tiled_plan

        image_size = self.estimate_image_size(request.samples)
        if request.recipe.tile:
            return create_tiled_plan(request, image_size, request.recipe.tile)
        return create_image_plan(request, image_size)

    @override
    def propose_cheaper_plans(
        self, plan: TrainingPlan, request: PlanRequest
    ) -> Iterator[TrainingPlan]:
        from hubel.modalities.image.planning import propose_cheaper_plans

        if request.recipe.tile:  # A time limit then selects a subset of the samples.
            return
        for cheaper_plan in propose_cheaper_plans(plan, request.recipe):
            preprocessor = cheaper_plan.preprocessor.apply_recipe(request.recipe)
            yield cheaper_plan.model_copy(update={"preprocessor": preprocessor})

    @override
    def build_network(self, request: NetworkRequest) -> "Network":
        from hubel.modalities.image.network import build_image_network

        return build_image_network(request)

    @override
    def create_augmentation(self, config: AugmentationConfig) -> "Augmentation":
        from hubel.nn.transforms import ImageAugmentation

        return ImageAugmentation(config)

    @override
    def fit_input_normalization(
        self,
        network: "Network",
        recipe: Recipe,
        arrays: "ArrayStore",
        device_context: "DeviceContext",
    ) -> None:
        from hubel.modalities.image.normalization import fit_normalization

        fit_normalization(network, recipe, arrays, device_context)

    @override
    def create_renderer(self, preprocessor: Preprocessor) -> Renderer:
        from hubel.modalities.image.rendering import ImageRenderer

        assert isinstance(preprocessor, ImagePreprocessor)
        return ImageRenderer(preprocessor)

    @override
    def create_export_inputs(
        self, preprocessor: Preprocessor, samples: Sequence[Sample], count: int
    ) -> list[Array]:
        from hubel.modalities.image.export import read_export_images

        assert isinstance(preprocessor, ImagePreprocessor)
        return read_export_images(preprocessor, samples, count)

    @override
    def estimate_image_size(self, samples: Sequence[Sample]) -> ImageSize:
        from hubel.data.decoding import measure_samples

        sizes = measure_samples(samples, read_upright_size) or [(224, 224)]
        widths, heights = np.array(sizes, float).T
        return ImageSize(
            size=float(np.median(np.sqrt(widths * heights))),
            aspect_ratio=float(np.median(widths / heights)),
        )

    @override
    def create_preprocessor(
        self,
        height: int,
        width: int,
        *,
        interpolation: str = "bicubic",
        crop_fraction: float | None = None,
    ) -> ImagePreprocessor:
        return ImagePreprocessor.model_validate(
            {
                "height": height,
                "width": width,
                "interpolation": interpolation,
                "centre_crop": crop_fraction,
            }
        )

    @override
    def read_image_size(self, name: str, content: Content) -> tuple[int, int]:
        return read_upright_size(name, content)

    @override
    def read_original_image(self, source: InputSource, preprocessor: Preprocessor) -> Array:
        assert isinstance(preprocessor, ImagePreprocessor)
        return np.asarray(preprocessor.decode_image(source.name, source.load_content()))

    @override
    def read_thumbnail(
        self, source: InputSource, preprocessor: Preprocessor, size: int
    ) -> Thumbnail:
        assert isinstance(preprocessor, ImagePreprocessor)
        content = source.load_content()
        image = create_thumbnail(preprocessor.decode_image(source.name, content, size), size)
        return Thumbnail(image, *read_upright_size(source.name, content))
