from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from hubel.modalities.video.decoding import read_video_info, sample_frames

# Each quadrant has its own gray level.
QUADRANTS = np.kron([[30, 90], [160, 230]], np.ones((16, 24))).astype(np.uint8)


def write_frame(frame, configure_stream):
    with av.open("video.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, options={"qp": "0"})
        stream.codec_context.width, stream.codec_context.height = frame.width, frame.height
        configure_stream(stream)
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path("video.mp4")


def read_frame(path, **options):
    [(_, pixels)] = sample_frames("", path, 1, 1000, **options)
    return pixels.astype(int)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_display_matrix_is_applied(quarter_turns, is_mirrored):
    path = write_frame(
        av.VideoFrame.from_ndarray(QUADRANTS, "gray"),
        lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored),
    )
    rotated = np.rot90(QUADRANTS, quarter_turns)
    expected = np.fliplr(rotated) if is_mirrored else rotated
    assert np.abs(read_frame(path)[..., 0] - expected).mean() < 25
    assert read_frame(path, is_legacy=True).shape[:2] == expected.shape


def test_non_square_pixels_give_the_displayed_size():
    path = write_frame(
        av.VideoFrame.from_ndarray(QUADRANTS, "gray"),
        lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(4, 3)),
    )
    assert read_video_info("", path)[:2] == (64, 32)
    assert read_frame(path).shape == (32, 64, 3)


# ITU-R BT.2408 gives the signal levels of an 18% gray card and of diffuse white.
@pytest.mark.parametrize(
    ("transfer", "gray_level", "white_level"), [(16, 0.38, 0.58), (18, 0.38, 0.75)]
)
def test_hdr_is_tone_mapped(transfer, gray_level, white_level):
    planes = np.full((3, 32, 48), 512, np.uint16)
    planes[0] = np.rint(64 + 876 * np.repeat([gray_level, white_level, 1], 16))

    def configure_stream(stream):
        stream.codec_context.pix_fmt = "yuv444p10le"
        stream.codec_context.color_trc = transfer
        stream.codec_context.color_primaries = stream.codec_context.colorspace = 9

    frame = av.VideoFrame(48, 32, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(np.pad(values, [(0, 0), (0, plane.line_size // 2 - 48)]))
    path = write_frame(frame, configure_stream)
    gray, white, peak = read_frame(path)[0, 8::16, 1]
    assert gray == pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=3)
    assert 220 < white < peak
    assert read_frame(path, is_legacy=True)[0, 24, 1] == pytest.approx(255 * white_level, abs=3)
