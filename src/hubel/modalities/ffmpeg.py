"""Streaming access to video and audio containers through PyAV, which is imported on first use."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from hubel.core.input_source import Content
from hubel.errors import UnreadableError
from hubel.utils.extras import require_extra

StreamType = Literal["video", "audio"]

VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".m4v", ".mov", ".avi", ".webm", ".mkv", ".mpg"),
        *(".mpeg", ".wmv", ".flv", ".3gp", ".mts", ".m2ts", ".ogv"),
    }
)
# Players skip a few corrupt packets, such as a tag at the end of an MP3.
MAX_CORRUPT_PACKET_FRACTION = 0.02

# FFmpeg also reads playlists, which would make it open other files and URLs.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,"
    "wav,w64,aiff,caf,flac,ogg,mp3,aac,amr",
    "protocol_whitelist": "none",
}
_CONTAINER_SIGNATURES = (b"RIFF", b"fLaC", b"OggS", b"ID3", b"\x1aE", b"\xff\xfb")
# HEIF and AVIF images are MP4 containers too.
_IMAGE_BRANDS = (b"he", b"mif", b"msf", b"avi")


def import_av() -> Any:
    """Return the `av` module, or raise a `HubelError` that says how to install it."""
    require_extra("media", "av")
    import av

    return av


def has_container_signature(data: bytes) -> bool:
    """Return whether `data` begins like a video or audio container. PyAV is not needed."""
    is_mp4 = data[4:8] == b"ftyp" and not data.startswith(_IMAGE_BRANDS, 8)
    return is_mp4 or data.startswith(_CONTAINER_SIGNATURES)


@contextmanager
def open_stream(name: str, content: Content, stream_type: StreamType) -> Iterator[tuple[Any, Any]]:
    """Yield the container in `content` and its main stream of `stream_type`.

    Raises:
        UnreadableError: If there is no such stream, or the `with` block raises an FFmpeg error, a
            `ValueError` or an `OSError`. It carries `name`.
    """
    av = import_av()
    if not isinstance(content, bytes | Path):
        reason = "expected a file or its bytes, because an array has no frame rate or sample rate"
        raise UnreadableError(name, reason)
    try:
        with (
            content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file,
            av.open(file, container_options=_CONTAINER_OPTIONS) as container,
        ):
            yield container, _select_stream(container, stream_type, av.stream.Disposition)
    except av.FFmpegError as error:
        raise UnreadableError(name, f"corrupt, or not {stream_type} in any known format") from error
    except (ValueError, OSError) as error:
        raise UnreadableError(name, str(error)) from error


def _select_stream(container: Any, stream_type: StreamType, dispositions: Any) -> Any:
    # Cover art is stored as a video stream.
    streams = [
        stream
        for stream in getattr(container.streams, stream_type)
        if not stream.disposition & dispositions.attached_pic
    ]
    if not streams:
        raise ValueError(f"it has no {stream_type} track")
    best_stream = container.streams.best(stream_type)
    stream = best_stream if best_stream in streams else streams[0]
    if stream.codec_context is None:
        raise ValueError(f"its {stream_type} codec is not supported")
    stream.codec_context.thread_count = 1  # Each file already has its own thread.
    return stream


def decode_frames(container: Any, stream: Any) -> Iterator[Any]:
    """Yield the frames of `stream` from the current position of `container`."""
    invalid_data_error = import_av().InvalidDataError
    packet_count = corrupt_count = 0
    for packet in container.demux(stream):
        packet_count += 1
        try:
            yield from packet.decode()
        except invalid_data_error:
            corrupt_count += 1
    if corrupt_count > 2 + MAX_CORRUPT_PACKET_FRACTION * packet_count:
        raise ValueError(f"{corrupt_count:,} of its {packet_count:,} packets are corrupt")


def has_stream(content: Content, stream_type: StreamType) -> bool:
    """Return whether `content` is a container with a decodable stream of `stream_type`."""
    with suppress(UnreadableError), open_stream("", content, stream_type):
        return True
    return False
