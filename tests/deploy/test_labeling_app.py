from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from support.labeling import open_pixel_session, write_tinted_images

from hubel.deploy.labeling_app import create_labeling_app

CREATE_CLASS = {"type": "create_class", "name": "cat"}


@pytest.fixture
def session():
    with open_pixel_session(write_tinted_images("photos", 3)) as running_session:
        yield running_session


def create_client(session, token=None):
    headers = {"Dataset-Id": session.dataset_id}
    return TestClient(create_labeling_app(session, token), "http://localhost", headers=headers)


@pytest.mark.parametrize(
    ("token", "headers", "status_code"),
    [
        (None, {}, 200),
        (None, {"origin": "http://other.example"}, 403),
        (None, {"host": "other.example"}, 403),
        (None, {"dataset-id": "of an earlier session"}, 409),
        ("secret", {}, 401),
        ("secret", {"authorization": "Bearer secret"}, 200),
    ],
)
def test_guards_protect_images_and_edits(session, token, headers, status_code):
    client = create_client(session, token)
    responses = [client.get(path, headers=headers) for path in ("/grid", "/images/0?size=8")]
    responses.append(client.post("/edit", json=CREATE_CLASS, headers=headers))
    assert {response.status_code for response in responses} == {status_code}
    assert Path("labels.csv").exists() == (status_code == 200)


@pytest.mark.parametrize("name", ["3", "-1", "0.png"])
def test_only_indices_of_the_dataset_are_served(session, name):
    assert create_client(session).get(f"/images/{name}?size=8").status_code == 422


@pytest.mark.parametrize(
    ("assignment", "reason"),
    [
        ({"index": 3, "labels": ["red"]}, "index=3"),
        ({"index": 0, "labels": ["pink"]}, "'pink' does not exist"),
        ({"index": 0, "labels": ["red", "blue"]}, "one label per image"),
    ],
)
def test_invalid_assignment_is_explained(session, assignment, reason):
    edit = {"type": "assign", "assignments": [assignment]}
    assert reason in create_client(session).post("/edit", json=edit).json()["detail"]


def test_failed_write_is_reported(session):
    client = create_client(session)
    Path(".labels.csv.json").mkdir()
    response = client.post("/edit", json=CREATE_CLASS)
    Path(".labels.csv.json").rmdir()
    assert response.status_code == 500
    assert ".labels.csv.json" in response.json()["detail"]
