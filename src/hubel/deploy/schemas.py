"""The server's requests and responses, for validation and for the OpenAPI description."""

from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import BaseModel, ConfigDict, Field

MAX_TEXT_COUNT = 1000
MAX_PREVIEW_SIZE = 2048


class LabelConfidence(TypedDict):
    """One of the top-k labels."""

    label: str
    confidence: float


class ImagePreview(TypedDict):
    """The image as the model decodes it."""

    url: Annotated[str, Field(description="A JPEG data URL")]
    width: Annotated[int, Field(description="Of the upright original, in pixels")]
    height: int


class PredictionResponse(TypedDict):
    """The prediction for one input."""

    path: Annotated[
        str, Field(description="The file name as it was sent, `body` for raw bytes, or `#index`")
    ]
    text: NotRequired[Annotated[str, Field(description="The text, if it was sent as a string")]]
    label: Annotated[str | None, Field(description="Null if the model abstains")]
    labels: list[str]
    confidence: float
    unfamiliar: Annotated[bool, Field(description="Whether the input is out of distribution")]
    top: list[LabelConfidence]
    value: NotRequired[Annotated[float, Field(description="A regression model's prediction")]]
    interval: NotRequired[
        Annotated[list[float] | None, Field(description="The bounds of its 90% interval")]
    ]
    score: NotRequired[Annotated[float, Field(description="The anomaly score")]]
    threshold: NotRequired[Annotated[float, Field(description="A higher `score` is anomalous")]]
    box: NotRequired[
        Annotated[list[int], Field(description="The most anomalous left, top, right and bottom")]
    ]
    heat: NotRequired[
        Annotated[
            list[list[int]],
            Field(description="The saliency map of the whole image, as rows of 0..255"),
        ]
    ]
    preview: NotRequired[ImagePreview]


class InputError(TypedDict):
    """Why one input cannot be read."""

    path: str
    error: str


class ErrorResponse(TypedDict):
    """Why a request failed."""

    detail: str


class UnreadableResponse(ErrorResponse):
    """At least one input cannot be read."""

    answers: Annotated[
        list[PredictionResponse | InputError], Field(description="One entry for each input")
    ]


class ParameterError(TypedDict):
    """Why one query parameter is invalid."""

    type: str
    loc: Annotated[list[str | int], Field(description="`query`, and the parameter's name")]
    msg: str
    input: Any
    ctx: NotRequired[dict[str, Any]]


class ParameterErrorResponse(TypedDict):
    """At least one query parameter is invalid."""

    detail: list[ParameterError]


class PredictQuery(BaseModel):
    """The query parameters of `/predict`. Ignoring a misspelled one would change the answer."""

    model_config = ConfigDict(extra="forbid")

    top: int = Field(5, ge=1)
    min_confidence: float = Field(0, ge=0, le=1)
    heat: bool = Field(False, description="Add a saliency map. From .onnx, only for anomalies")
    preview: int = Field(
        0, ge=0, le=MAX_PREVIEW_SIZE, description="Add a JPEG of this size. For images"
    )


class TextRequest(BaseModel):
    """The JSON body for a text model."""

    text: str | Annotated[list[str], Field(max_length=MAX_TEXT_COUNT)]


class ModelResponse(BaseModel):
    """The description of the served model."""

    classes: list[str] = Field(description="Empty for a task without classes")
    task: str
    medium: str = Field(description="The modality")
    arch: str | None
    height: int | None = Field(description="Of an image or a frame, after preprocessing")
    width: int | None
    scores: dict[str, Any] = Field(description="The validation scores from training")
    guarantees: dict[str, Any] = Field(description="The rates that `hubel calibrate` stored")
    has_heat_map: bool = Field(description="Whether `/predict` can return a saliency map")
    summary: str = Field(description="The outputs and the main validation score, in words")
    input_noun: str = Field(description="What one input is called")
    file_suffixes: list[str] = Field(description="The suffixes of the files that it reads")
    accepts_text: bool = Field(description="Whether an input can be a string")
    max_body_bytes: int = Field(description="The size limit of a request")


_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}}}
_TEXTS = {"type": ["string", "array"], "items": {"type": "string"}}
PREDICT_REQUEST = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FILES},
            "application/octet-stream": {"schema": _FILE},
            "application/json": {"schema": {"type": "object", "properties": {"text": _TEXTS}}},
        },
    }
}
PREDICT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "model": PredictionResponse | list[PredictionResponse],
        "description": "An object for raw bytes or a single text, and otherwise a list",
    },
    401: {"model": ErrorResponse, "description": "The token is missing or wrong"},
    403: {"model": ErrorResponse, "description": "The request is cross-origin, without a token"},
    408: {"model": ErrorResponse, "description": "The upload timed out"},
    413: {"model": ErrorResponse, "description": "The body is too large"},
    422: {
        "model": UnreadableResponse | ParameterErrorResponse | ErrorResponse,
        "description": "An input cannot be read, or a parameter is invalid or unsupported",
    },
    503: {"model": ErrorResponse, "description": "The queue is full"},
}
