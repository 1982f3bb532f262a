"""The server's ASGI app and its routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, NamedTuple, cast, override

import numpy as np
import prometheus_client
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from PIL import Image
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from hubel import __version__
from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.input_source import InputSource
from hubel.core.metrics import Metrics
from hubel.core.modality import SpatialModality, require_spatial
from hubel.deploy import middleware, schemas
from hubel.deploy.batching import DynamicBatcher, QueueFullError
from hubel.deploy.metrics import MetricsMiddleware, ServerMetrics
from hubel.deploy.pages import add_page
from hubel.inference.calibration import get_stored_guarantees
from hubel.inference.model import Model
from hubel.inference.predictor import Prediction, PredictOptions
from hubel.utils.files import format_json
from hubel.utils.images import encode_thumbnail_url

MAX_QUEUE_SIZE = 1000
SALIENCY_MAP_SIDE = 32


class StandardJSONResponse(JSONResponse):
    """Encodes NaN and infinity as null, where the base class raises."""

    @override
    def render(self, content: Any) -> bytes:
        text = format_json(content, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")


class _Job(NamedTuple):
    source: InputSource
    options: PredictOptions
    needs_saliency: bool
    preview_size: int


def make_app(model: Model, token: str | None = None) -> FastAPI:
    """Create the ASGI app that `hubel serve` runs, to run or mount it yourself.

    Args:
        model: The model to serve.
        token: The bearer token that requests must send. Without one, the app serves only
            same-origin requests whose `Host` is a loopback address.

    Returns:
        The FastAPI app.
    """
    routes = _Routes(model)
    app: FastAPI = FastAPIOffline(
        title="Hubel",
        version=__version__,
        lifespan=routes.manage_lifespan,
        default_response_class=StandardJSONResponse,
        redoc_url=None,
        static_url=middleware.DOCS_ASSETS_PATH,
    )
    # `AccessMiddleware` checks the token. This dependency adds the Authorize button to /docs.
    security = [Depends(HTTPBearer(auto_error=False))] if token else []
    app.post(
        "/predict",
        openapi_extra=schemas.PREDICT_REQUEST,
        responses=schemas.PREDICT_RESPONSES,
        dependencies=security,
    )(routes.predict)
    # Clients that are generated from the OpenAPI description depend on the route names.
    app.get("/health", name="health")(routes.get_health)
    app.get("/model", name="describe", dependencies=security)(routes.describe_model)
    app.get("/metrics", response_class=Response, dependencies=security)(routes.report_metrics)
    add_page(app, "prediction")
    # A request passes through these from last to first.
    app.add_middleware(middleware.BodyLimitMiddleware)
    app.add_middleware(middleware.AccessMiddleware, token=token)
    api_paths = ("/predict", "/health", "/model", "/metrics")
    app.add_middleware(MetricsMiddleware, metrics=routes.metrics, paths=api_paths)
    return app


class _Routes:
    """The request handlers. Their docstrings appear in /docs."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.modality = model.card.modality
        has_linear_head = not (model.card.network and model.card.network.head)
        self.has_image_saliency = isinstance(self.modality, SpatialModality) and has_linear_head
        # An anomaly detector's heat map is an output, and so needs no gradients.
        self.has_heat_output = isinstance(model.card.task, AnomalyScoringTask)
        self.batcher = DynamicBatcher(
            self._process_batch, model.engine, model.predictor.batch_size, MAX_QUEUE_SIZE
        )
        self.metrics = ServerMetrics()
        self.metrics.queue_size.set_function(lambda: self.batcher.queue_size)

    @asynccontextmanager
    async def manage_lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        yield
        self.batcher.close()

    async def predict(
        self, request: Request, query: Annotated[schemas.PredictQuery, Query()]
    ) -> Response:
        """Predict the file in the body, each file of a form, or the `text` of a JSON body."""
        heat, preview = query.heat, query.preview
        needs_gradients = heat and not self.has_heat_output
        if needs_gradients and not self.model.engine.has_network:
            raise HTTPException(
                422, "heat=true is not supported for an .onnx file. Serve the model directory."
            )
        if needs_gradients and not self.has_image_saliency:
            raise HTTPException(422, "heat=true is supported only for image classifiers.")
        if preview and not isinstance(self.modality, SpatialModality):
            raise HTTPException(422, f"preview={preview} is supported only for images.")
        options = PredictOptions(query.top, query.min_confidence)
        try:
            sources, is_list = await _read_inputs(request, self.modality.has_text_inputs)
            jobs = [_Job(source, options, heat, preview) for source in sources]
            results = await self.batcher.submit(jobs)
        except ClientDisconnect:
            return Response(status_code=499)
        except QueueFullError:
            raise middleware.create_overload_error() from None
        errors = [f"{result['path']}: {result['error']}" for result in results if "error" in result]
        if errors:
            return StandardJSONResponse({"detail": "; ".join(errors), "answers": results}, 422)
        return StandardJSONResponse(results if is_list else results[0])

    async def get_health(self) -> dict[str, str]:
        """Report that the server is running."""
        return {"status": "ok"}

    async def describe_model(self) -> schemas.ModelResponse:
        """Describe the model's inputs, outputs and validation scores."""
        model, card = self.model, self.model.card
        return schemas.ModelResponse(
            classes=model.classes,
            task=card.task.name,
            arch=card.network.architecture if card.network else None,
            medium=self.modality.name,
            height=getattr(card.preprocessing, "height", None),
            width=getattr(card.preprocessing, "width", None),
            scores=model.scores,
            guarantees=get_stored_guarantees(card).to_json(),
            has_heat_map=self.has_heat_output
            or (model.engine.has_network and self.has_image_saliency),
            summary=_summarize_model(model),
            input_noun=self.modality.noun,
            file_suffixes=sorted(self.modality.file_suffixes | self.modality.extra_file_suffixes),
            accepts_text=self.modality.has_text_inputs,
            max_body_bytes=middleware.MAX_BODY_BYTES,
        )

    async def report_metrics(self) -> Response:
        """Return the server's metrics in the Prometheus text format."""
        text = prometheus_client.generate_latest(self.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    def _process_batch(self, jobs: list[_Job]) -> list[dict[str, Any]]:
        self.metrics.batch_size.observe(len(jobs))
        predictor = self.model.predictor
        results = predictor.infer_batch([job.source for job in jobs])
        responses = []
        for job, result in zip(jobs, results, strict=True):
            prediction = predictor.decode(result, job.options)
            kind = "unfamiliar" if prediction.unfamiliar else "familiar"
            self.metrics.input_count.labels("unreadable" if prediction.error else kind).inc()
            response = prediction.to_json()
            if job.needs_saliency and not prediction.error:
                response["heat"] = _compute_saliency_rows(self.model, job.source, prediction)
            if job.preview_size and not prediction.error:
                response["preview"] = _create_preview(self.model, job.source, job.preview_size)
            responses.append(response)
        return responses


def _summarize_model(model: Model) -> str:
    """Return a text such as '10 classes, validation accuracy 98.5%'."""
    task, parts = model.card.task, [model.output_description]
    if all(model.scores.get(key) is not None for key in task.headline_metrics):
        metrics = task.format_headline_metrics(cast(Metrics, model.scores))
        parts += [f"validation {name} {value}" for name, value in metrics.items()]
    return ", ".join(parts[:2])


async def _read_inputs(request: Request, accepts_text: bool) -> tuple[list[InputSource], bool]:
    """Return the request's inputs, and whether they were sent as a list.

    A file name is only echoed, and a string is never interpreted as a path or a URL.
    """
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("multipart/form-data"):
        return await _read_form(request, accepts_text), True
    if not (accepts_text and content_type.startswith("application/json")):
        return [InputSource("body", await request.body())], False
    try:
        value = schemas.TextRequest.model_validate_json(await request.body()).text
    except ValidationError as error:
        raise HTTPException(
            422,
            f'Expected {{"text": ...}}, with a string or a list of up to '
            f"{schemas.MAX_TEXT_COUNT:,} strings.",
        ) from error
    texts = value if isinstance(value, list) else [value]
    sources = [InputSource(f"#{index}", text) for index, text in enumerate(texts)]
    return sources, isinstance(value, list)


async def _read_form(request: Request, accepts_text: bool) -> list[InputSource]:
    sources = []
    async with request.form(
        max_files=MAX_QUEUE_SIZE, max_part_size=middleware.MAX_BODY_BYTES
    ) as form:
        for name, value in form.multi_items():
            if not isinstance(value, str):
                sources.append(InputSource(value.filename or "file", await value.read()))
            elif accepts_text:
                sources.append(InputSource(name, value))
    if not sources:
        raise HTTPException(422, "The form contains no file. Upload the files, not their names.")
    return sources


def _create_preview(model: Model, source: InputSource, size: int) -> schemas.ImagePreview:
    modality = require_spatial(model.card.modality, "preview")
    image, width, height = modality.read_thumbnail(source, model.card.preprocessing, size)
    return {"url": encode_thumbnail_url(image, size), "width": width, "height": height}


def _compute_saliency_rows(
    model: Model, source: InputSource, prediction: Prediction
) -> list[list[int]]:
    if prediction.heat_map is not None:
        return (prediction.heat_map * 255).round().astype(int).tolist()  # type: ignore[no-any-return]
    # This imports torch, which a server of an .onnx file must not need.
    from hubel.analysis.saliency import compute_saliency

    batch = np.array(model.card.preprocessing.read_uncropped_array(source))[None]
    output_index = model.classes.index(prediction.top[0].label) if prediction.top else 0
    [saliency] = compute_saliency(model, batch, [output_index])
    size = SALIENCY_MAP_SIDE, SALIENCY_MAP_SIDE
    resized = np.asarray(Image.fromarray(saliency).resize(size, Image.Resampling.BOX))
    return (resized * 255).round().astype(int).tolist()  # type: ignore[no-any-return]
