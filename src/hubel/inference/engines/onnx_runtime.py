"""The ONNX Runtime engine, which runs an export without importing torch."""

import hashlib
import os
import threading
from functools import cache, partial
from pathlib import Path
from typing import override

from hubel.core.types import Array
from hubel.errors import HubelError, ModelError, UsageError
from hubel.inference.engines.base import EMBEDDINGS, LOGITS, OOD_SCORES, InferenceEngine, Outputs
from hubel.storage.format_v1 import parse_card
from hubel.utils.process import set_default_environment
from hubel.utils.threads import MAX_WORKER_COUNT, get_cpu_count

# ONNX Runtime reads this variable once, on import.
with set_default_environment("ORT_DISABLE_TELEMETRY", "1"):
    import onnxruntime

# The graph's outputs. The first is the task's final activation of the logits.
OUTPUT_NAMES = ("probabilities", "unfamiliar", "embedding", "logits")
_ENGINE_OUTPUTS = {LOGITS: "logits", OOD_SCORES: "unfamiliar", EMBEDDINGS: "embedding"}
# The metadata entry that holds `model.json`.
CARD_KEY = "hubel"
# The metadata entry at the end of the file, with the size and SHA-256 of the preceding bytes.
CHECKSUM_KEY = "hubel_checksum"
# Protobuf adds a tag byte and a length byte to the entry, to its key and to its value.
_ENTRY_OVERHEAD_BYTES = 6


class OnnxEngine(InferenceEngine):
    """Runs an exported graph, given as a path or as bytes.

    A session has a fixed thread count, so there are two: `session` uses all cores for a single
    batch, and concurrent workers share a second one.

    Attributes:
        card: The model card in the graph's metadata.
    """

    def __init__(self, graph: Path | bytes, device: str = "cpu") -> None:
        cpu_count = get_cpu_count()
        self._device = device
        self._worker_count = min(cpu_count, MAX_WORKER_COUNT)
        # Prepacking makes each batch slightly faster, but takes most of a cold start.
        self.session = open_session(graph, cpu_count, device, prepack=False)
        worker_thread_count = cpu_count // self._worker_count
        self._get_worker_session = cache(partial(open_session, graph, worker_thread_count, device))
        self._lock = threading.Lock()
        self._thread_state = threading.local()
        source = graph if isinstance(graph, Path) else "The export"
        text = self.session.get_modelmeta().custom_metadata_map.get(CARD_KEY)
        if text is None:
            raise ModelError(
                f"{source} was not written by `hubel export`, so its classes and preprocessing "
                "are unknown. Export the model with Hubel."
            )
        self.card = parse_card(text, source)

    @property
    @override
    def cache_key(self) -> str:
        return f"onnxruntime {onnxruntime.__version__}, {self._device}, float32"

    @property
    @override
    def worker_count(self) -> int:
        return self._worker_count

    @override
    def configure_threads(self, exclusive: bool) -> None:
        uses_all_cores = exclusive or self._device != "cpu"
        with self._lock:
            session = self.session if uses_all_cores else self._get_worker_session()
        self._thread_state.session = session

    @override
    def get_batch_size(self, input_cost: int) -> int:
        cost_budget = 2**16 if self._device == "cpu" else 2**22
        return min(max(cost_budget // input_cost, 1), 256)

    @override
    def run_batch(self, batch: Array) -> Outputs:
        session = getattr(self._thread_state, "session", self.session)
        arrays = session.run(list(_ENGINE_OUTPUTS.values()), self.create_feed(batch))
        return dict(zip(_ENGINE_OUTPUTS, arrays, strict=True))

    def create_feed(self, batch: Array) -> dict[str, Array]:
        """Return the session's input for a preprocessed `batch`."""
        preprocessor = self.card.preprocessing
        return {preprocessor.onnx_input_name: preprocessor.prepare_onnx_input(batch)}


def open_session(
    graph: Path | bytes, thread_count: int, device: str = "cpu", prepack: bool = True
) -> onnxruntime.InferenceSession:
    """Open `graph` with `thread_count` threads, or raise `UsageError` if `device` is unusable."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4  # Errors are raised as exceptions too.
    # Spinning threads would take cores from the threads that decode inputs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "0" if prepack else "1")
    device_type, _, device_index = device.partition(":")
    provider = f"{device_type.upper()}ExecutionProvider"
    if device_type not in ("cpu", "cuda") or provider not in onnxruntime.get_available_providers():
        raise UsageError(f"ONNX Runtime cannot use device='{device}' here. Pass --device cpu.")
    source = graph if isinstance(graph, bytes) else os.fspath(graph)
    providers = [(provider, {"device_id": device_index or "0"})]
    # A fallback would continue on the CPU, and print a message to stdout.
    return onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)


def open_onnx_file(path: Path, device: str) -> OnnxEngine:
    """Open the export at `path`, or raise `ModelError` if it is missing or corrupt."""
    if not path.is_file():
        raise ModelError(f"{path} does not exist. Create it with: hubel export MODEL --out {path}")
    try:
        engine = OnnxEngine(path, device)
    except HubelError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        reason = str(error).rpartition(" : ")[2].strip()[:200]
        raise ModelError(f"{path} is corrupt, or is not an ONNX model: {reason}") from error
    card, session = engine.card, engine.session
    _verify_checksum(path, session.get_modelmeta().custom_metadata_map.get(CHECKSUM_KEY))
    outputs = session.get_outputs()
    names = tuple(value.name for value in [*session.get_inputs(), *outputs])
    has_linear_head = not (card.network and card.network.head)
    if names != (card.preprocessing.onnx_input_name, *OUTPUT_NAMES) or (
        has_linear_head and outputs[0].shape[1:] != [card.task.output_count]
    ):
        raise ModelError(
            f"{path} is corrupt: its graph does not match its model card. "
            "Recreate it with hubel export."
        )
    return engine


def compute_checksum(content: bytes | memoryview) -> str:
    """Return the value of the `CHECKSUM_KEY` entry that follows `content`."""
    return f"{len(content)}:{hashlib.sha256(content).hexdigest()}"


def _verify_checksum(path: Path, checksum: str | None) -> None:
    """Detect corruption in place. A truncated file already fails to parse.

    Older exports have no checksum. A parsable file of another size was rewritten by an ONNX tool
    that kept the metadata, so its checksum no longer applies.
    """
    if checksum is None:
        return
    size = path.stat().st_size - len(CHECKSUM_KEY) - len(checksum) - _ENTRY_OVERHEAD_BYTES
    if not checksum.startswith(f"{size}:"):
        return
    if compute_checksum(memoryview(path.read_bytes())[:size]) != checksum:
        raise ModelError(
            f"{path} is corrupt: its content does not match its checksum. Copy it again, or "
            "recreate it with hubel export."
        )
