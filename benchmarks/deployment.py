"""Measure ONNX exports and the server, from JPEG files to labels, one process at a time."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles
from urllib.parse import urlsplit

from common import (
    BENCHMARK_DIRECTORY,
    HUBEL,
    Measurement,
    copy_data,
    create_parser,
    measure_commands,
    measure_peer,
    print_header,
    print_row,
)

EXPORT_FLAGS = {"float": [], "int8": ["--int8"], "shrunk": ["--shrink"]}
PEER_RUNTIMES = {"float": ["onnxruntime", "openvino"], "int8": ["openvino"], "shrunk": []}
MEMORY_SAMPLE_COUNT = 6
REQUEST_TEMPLATE = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"


@dataclass
class LoadResult:
    """What the clients of one load test have observed. Latencies are in seconds."""

    latencies: list[float] = field(default_factory=list)
    failure_count: int = 0


def export_if_missing(model: Path, export_directory: Path, variant: str) -> Path:
    path = export_directory / f"{model.name}-{variant}.onnx"
    if not path.exists():
        flags = ["--out", path, "--json", *EXPORT_FLAGS[variant]]
        run = measure_commands([*HUBEL, "export", model, *flags])
        print(
            f"{variant}: exported in {run.seconds:.0f} s, {run.peak_gigabytes:.1f} GB: {run.result}"
        )
    return path


def measure_prediction(model: Path, inputs: Path) -> Measurement:
    return measure_commands([*HUBEL, "predict", model, inputs, "--json"])


def parse_labels(run: Measurement, directory: Path) -> dict[Path, str]:
    """Return the predicted label of each image, by its path relative to `directory`."""
    records = map(json.loads, run.stdout.splitlines())
    return {Path(record["path"]).relative_to(directory): record["label"] for record in records}


def print_prediction_row(
    name: str, run: Measurement, directory: Path, reference_labels: Mapping[Path, str]
) -> None:
    labels = parse_labels(run, directory)
    accuracy = sum(path.parent.name == label for path, label in labels.items()) / len(labels)
    agreement = len(labels.items() & reference_labels.items()) / len(labels)
    throughput = len(labels) / run.seconds
    print_row(
        name, f"{accuracy:.1%}", f"{agreement:.1%}", f"{run.seconds:.1f}", f"{throughput:.1f}"
    )


def benchmark_prediction(model: Path, exports: Mapping[str, Path], test_directory: Path) -> None:
    print_header("Contender", "Accuracy", "Agreement", "Seconds", "Images/s")
    run = measure_prediction(model, test_directory)
    reference_labels = parse_labels(run, test_directory)
    print_prediction_row("model directory", run, test_directory, reference_labels)
    for variant, export in exports.items():
        run = measure_prediction(export, test_directory)
        print_prediction_row(f"{variant} export", run, test_directory, reference_labels)
        for runtime in PEER_RUNTIMES[variant]:
            with copy_data(test_directory) as copy:
                run = measure_peer("onnx_prediction", runtime, export, copy)
            print_prediction_row(f"{runtime} loop, {variant}", run, copy, reference_labels)
    image_path = test_directory / min(reference_labels, key=str)
    for variant, export in exports.items():
        seconds = median(measure_prediction(export, image_path).seconds for _ in range(5))
        print(f"Cold start with one image, {variant}: {seconds:.2f} s")


async def send_requests(
    port: int, bodies: Sequence[bytes], deadline: float, result: LoadResult
) -> None:
    """Send requests until `deadline`. Raw HTTP leaves the shared cores to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (start_time := time.perf_counter()) < deadline:
        body = bodies[len(result.latencies) % len(bodies)]
        writer.write(REQUEST_TEMPLATE % (len(body), body))
        headers = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        if headers.startswith(b"HTTP/1.1 200"):
            result.latencies.append(time.perf_counter() - start_time)
        else:
            result.failure_count += 1
    writer.close()


async def run_load_test(
    server_pid: int, port: int, bodies: Sequence[bytes], client_count: int, seconds: float
) -> float:
    """Print the server's latency and memory, and return its successful requests per second."""
    result = LoadResult()
    start_time = time.perf_counter()
    clients = asyncio.gather(
        *(send_requests(port, bodies, start_time + seconds, result) for _ in range(client_count))
    )
    resident_megabytes = []
    for _ in range(MEMORY_SAMPLE_COUNT):
        await asyncio.sleep(seconds / MEMORY_SAMPLE_COUNT)
        kilobytes = int(subprocess.check_output(["ps", "-o", "rss=", str(server_pid)]))
        resident_megabytes.append(kilobytes // 1024)
    await clients
    throughput = len(result.latencies) / (time.perf_counter() - start_time)
    print(
        f"Concurrency {client_count}: {throughput:.1f} requests/s, {result.failure_count} failed, "
        f"median {median(result.latencies) * 1e3:.0f} ms, "
        f"99th percentile {quantiles(result.latencies, n=100)[98] * 1e3:.0f} ms, "
        f"resident MB {resident_megabytes}"
    )
    return throughput


def benchmark_server(variant: str, export: Path, test_directory: Path, seconds: float) -> None:
    paths = sorted(test_directory.rglob("*.jp*g"))
    # The server's start-up is not timed, so that of `predict` is subtracted too.
    total_seconds = measure_prediction(export, test_directory).seconds
    startup_seconds = measure_prediction(export, paths[0]).seconds
    predict_throughput = len(paths) / (total_seconds - startup_seconds)
    print(f"{variant}: predict processes {predict_throughput:.1f} images/s")
    command = [*HUBEL, "serve", str(export), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            port = urlsplit(server.stdout.readline().strip()).port
            assert port is not None, "hubel serve did not print its URL"
            bodies = [path.read_bytes() for path in paths]
            asyncio.run(run_load_test(server.pid, port, bodies, 1, seconds / 6))
            throughput = asyncio.run(run_load_test(server.pid, port, bodies, 32, seconds))
        finally:
            server.terminate()
    print(f"The server reaches {throughput / predict_throughput:.0%} of predict's throughput")


def benchmark_camera(model: Path) -> None:
    """Print the page's own frame rate, in headless Chromium with a fake camera of 30 frames/s."""
    sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
    from support.browser import open_page
    from support.processes import start_server

    with start_server(model) as server, open_page() as page:
        page.goto(server.url)
        page.locator("#camera").click()
        time.sleep(10)
        print(page.locator("#frame-rate").text_content(), page.locator("#error").text_content())


def main() -> None:
    parser = create_parser(__doc__)
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    predict = subparsers.add_parser("predict", help="compare with ONNX Runtime and OpenVINO loops")
    serve = subparsers.add_parser("serve", help="load-test the server with 1 and 32 clients")
    camera = subparsers.add_parser("camera", help="measure the frame rate of the server's page")
    for subparser in (predict, serve, camera):
        subparser.add_argument("model", type=Path, help="a model directory")
    for subparser in (predict, serve):
        subparser.add_argument("test_directory", type=Path, help="JPEGs in class directories")
        subparser.add_argument(
            "--export-directory", type=Path, required=True, help="exports found here are reused"
        )
        subparser.add_argument(
            "--variants", nargs="+", choices=EXPORT_FLAGS, default=list(EXPORT_FLAGS)
        )
    serve.add_argument("--seconds", type=float, default=60, help="the duration with 32 clients")
    arguments = parser.parse_args()

    if arguments.benchmark == "camera":
        benchmark_camera(arguments.model)
        return
    exports = {
        variant: export_if_missing(arguments.model, arguments.export_directory, variant)
        for variant in arguments.variants
    }
    if arguments.benchmark == "predict":
        benchmark_prediction(arguments.model, exports, arguments.test_directory)
    else:
        for variant, export in exports.items():
            benchmark_server(variant, export, arguments.test_directory, arguments.seconds)


if __name__ == "__main__":
    main()
