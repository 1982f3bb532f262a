import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from support.browser import wait_until
from support.processes import start_server


def connect_client(server):
    return httpx2.Client(base_url=server.url, trust_env=False, timeout=60)


def is_port_closed(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


@pytest.fixture(scope="module")
def onnx_server(onnx_path):
    with start_server(onnx_path) as server:
        yield server


@pytest.fixture
def client(onnx_server):
    with connect_client(onnx_server) as http_client:
        yield http_client


def test_public_host_requires_a_token(model, run_command):
    result = run_command("serve", model.path, "--host", "0.0.0.0")
    assert result.exit_code == 2
    assert "HUBEL_TOKEN" in result.stderr


def test_concurrent_requests_get_their_own_predictions(client, images):
    labels = list(images) * 16
    with ThreadPoolExecutor(16) as executor:
        responses = executor.map(lambda name: client.post("/predict", content=images[name]), labels)
        assert [response.json()["label"] for response in responses] == labels


def test_onnx_model_has_no_saliency_map(client, images):
    assert client.post("/predict?heat=true", content=images["disc"]).status_code == 422


def test_onnx_server_does_not_load_torch(onnx_server, client, images):
    client.post("/predict", content=images["disc"])
    memory_maps = map(Path.read_text, Path("/proc").glob(f"{onnx_server.pid}/maps"))
    assert "libtorch" not in "".join(memory_maps)


def test_port_in_use_is_reported(onnx_path, client, run_command):
    result = run_command("serve", onnx_path, "--port", client.base_url.port)
    assert "another --port" in result.stderr


def test_sigterm_finishes_the_request_in_progress(onnx_path, images):
    body = images["disc"]
    headers = f"Host: localhost\r\nContent-Length: {len(body)}\r\nExpect: 100-continue"
    with start_server(onnx_path) as server:
        address = ("127.0.0.1", httpx2.URL(server.url).port)
        with socket.create_connection(address) as connection:
            connection.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            assert b"100 Continue" in connection.recv(999)
            server.send_signal(signal.SIGTERM)
            wait_until(lambda: is_port_closed(address))
            connection.sendall(body)
            assert b'"label":"disc"' in connection.makefile("rb").read()
        assert server.wait(60) == 0
