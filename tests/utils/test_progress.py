from types import SimpleNamespace

from hubel.utils import progress


def test_progress_in_a_log_is_plain_lines_with_the_remaining_time(monkeypatch, capsys):
    timestamps = iter([0, 1, 20])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(timestamps)))
    with progress.track_progress("Reading", 10) as advance:
        advance(1)
        advance(3)
    assert capsys.readouterr().err == "Reading: 40%, 30 s left\n"
