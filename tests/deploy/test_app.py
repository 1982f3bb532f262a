import base64
import io

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import ExifTags, Image
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter

from hubel.deploy import app, middleware, schemas


def create_client(model, token=None):
    return TestClient(app.make_app(model, token), base_url="http://localhost:8000")


@pytest.fixture
def client(model):
    with create_client(model) as test_client:
        yield test_client


@pytest.mark.parametrize("content_type", ["image/png", "application/x-www-form-urlencoded"])
def test_raw_body_matches_predict(client, model, images, content_type):
    [expected] = model.predict([images["disc"]], top=2)
    response = client.post(
        "/predict?top=2", content=images["disc"], headers={"content-type": content_type}
    )
    assert response.json() == expected.to_json() | {"path": "body"}


def test_form_gives_one_prediction_per_file(client, images):
    files = [("files", (f"../{label}.png", content)) for label, content in images.items()]
    predictions = client.post("/predict", files=files).json()
    assert [(prediction["path"], prediction["label"]) for prediction in predictions] == [
        (f"../{label}.png", label) for label in images
    ]


def test_abstention_still_has_a_saliency_map(client, images):
    prediction = client.post("/predict?heat=true&min_confidence=1", content=images["disc"]).json()
    assert prediction["label"] is None
    assert max(map(max, prediction["heat"])) > 200


def test_unknown_query_parameter_is_rejected(client, images):
    response = client.post("/predict?threshold=0.2", content=images["disc"])
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"] == ["query", "threshold"]


def test_health_is_ok(client):
    assert client.get("/health").json() == {"status": "ok"}


def test_model_is_described(client, model):
    description = client.get("/model").json()
    assert description["classes"] == model.classes
    assert description["summary"].startswith("3 classes, validation accuracy")


def test_preview_is_upright_and_has_the_original_size(client):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    buffer = io.BytesIO()
    Image.new("RGB", (400, 200)).save(buffer, "JPEG", exif=exif)
    preview = client.post("/predict?preview=50", content=buffer.getvalue()).json()["preview"]
    image = Image.open(io.BytesIO(base64.b64decode(preview["url"].partition(",")[2])))
    assert (image.size, preview["width"], preview["height"]) == ((25, 50), 200, 400)


@pytest.mark.parametrize(
    ("query", "create_request", "status_code"),
    [
        ("heat=true&preview=8&min_confidence=1", lambda image: {"content": image}, 200),
        ("", lambda image: {"files": {"a": ("a", image)}}, 200),
        ("", lambda image: {"files": {"a": ("a", image), "b": ("b", b"?")}}, 422),
        ("", lambda image: {"files": {"a": (None, "a.png")}}, 422),
        ("top=0", lambda image: {"content": image}, 422),
        ("", lambda image: {"content": image, "headers": {"origin": "null"}}, 403),
    ],
)
def test_response_matches_its_openapi_schema(client, images, query, create_request, status_code):
    response = client.post(f"/predict?{query}", **create_request(images["disc"]))
    assert response.status_code == status_code
    adapter = TypeAdapter(schemas.PREDICT_RESPONSES[status_code]["model"])
    assert adapter.validate_json(response.text, strict=True, extra="forbid") == response.json()


def test_openapi_lists_error_responses(client):
    assert "413" in client.get("/openapi.json").json()["paths"]["/predict"]["post"]["responses"]


@pytest.mark.parametrize(
    "path", ["/", "/static/prediction/main.js", "/static/components/base.css", "/docs"]
)
def test_page_needs_no_external_resource(client, path):
    response = client.get(path)
    assert response.status_code == 200
    assert "://" not in response.text


def test_requests_are_counted(client, images):
    client.post("/predict", content=images["disc"])
    client.get("/a")
    client.get("/b")
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert values["hubel_requests_total", "/predict", "200"] == 1
    assert values["hubel_batch_size_sum",] == 1
    assert values["hubel_requests_total", "other", "404"] == 2


@pytest.mark.parametrize(
    ("create_request", "reason"),
    [
        (lambda path: {"content": b""}, "the file is empty"),
        (lambda path: {"content": path.read_bytes()[:200]}, "truncated"),
        (lambda path: {"content": str(path)}, "not an image"),
        (lambda path: {"json": {"path": str(path)}}, "not an image"),
        (lambda path: {"files": {"file": (None, str(path))}}, "contains no file"),
        (lambda path: {"files": {"file": (str(path), b"")}}, "the file is empty"),
    ],
)
def test_invalid_input_is_explained_and_no_path_is_opened(
    client, image_paths, create_request, reason
):
    response = client.post("/predict", **create_request(image_paths["disc"]))
    assert response.status_code == 422
    assert reason in response.json()["detail"]


def test_partly_invalid_form_includes_the_valid_predictions(client, images):
    response = client.post("/predict", files={"a": ("a", images["disc"]), "b": ("b", b"?")})
    assert response.status_code == 422
    assert response.json()["answers"][0]["label"] == "disc"


@pytest.mark.parametrize(
    ("create_content", "headers"),
    [
        (lambda: bytes(30_001), {}),
        (lambda: iter([bytes(20_000)] * 2), {}),
        (lambda: iter([bytes(40_000)]), {"content-type": "multipart/form-data; boundary=x"}),
    ],
    ids=["content-length", "chunked", "chunked form"],
)
def test_oversized_body_is_rejected(client, monkeypatch, create_content, headers):
    monkeypatch.setattr(middleware, "MAX_BODY_BYTES", 30_000)
    assert client.post("/predict", content=create_content(), headers=headers).status_code == 413


def test_full_queue_asks_for_a_retry(model, images, monkeypatch):
    monkeypatch.setattr(app, "MAX_QUEUE_SIZE", 0)
    with create_client(model) as client:
        response = client.post("/predict", content=images["disc"])
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"origin": "http://localhost:8000", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"}, 403),
        ({"host": "other.example:8000", "origin": "http://other.example:8000"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "["}, 403),
    ],
)
def test_cross_origin_requests_are_rejected(client, images, headers, status_code):
    responses = [
        client.get("/model", headers=headers),
        client.post("/predict", content=images["disc"], headers=headers),
    ]
    assert {response.status_code for response in responses} == {status_code}
    assert not any("access-control-allow-origin" in response.headers for response in responses)


@pytest.mark.parametrize(
    ("authorization", "status_code"),
    [("", 401), ("Bearer secre", 401), ("secret", 401), ("bearer secret", 200)],
)
def test_token_protects_every_route_that_reveals_the_model(
    model, images, authorization, status_code
):
    headers = {"authorization": authorization, "host": "models.example"}
    with create_client(model, "secret") as client:
        responses = [client.get(path, headers=headers) for path in ("/model", "/metrics")]
        responses.append(client.post("/predict", content=images["disc"], headers=headers))
    assert {response.status_code for response in responses} == {status_code}


@pytest.mark.parametrize("path", ["/health", "/", "/static/components/api.js"])
def test_public_route_needs_no_token(model, path):
    with create_client(model, "secret") as client:
        assert client.get(path).status_code == 200


@pytest.mark.parametrize(("path", "status_code"), [("health", 200), ("model", 401)])
def test_app_can_be_mounted(model, path, status_code):
    parent_app = FastAPI()
    parent_app.mount("/labels", app.make_app(model, "secret"))
    assert TestClient(parent_app).get(f"/labels/{path}").status_code == status_code
