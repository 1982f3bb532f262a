from pathlib import Path

from hubel.reporting.html import write_html
from hubel.utils.outputs import OutputWriter


def test_markup_and_control_characters_are_escaped():
    path = write_html(Path("page.html"), "base.html", OutputWriter("test"), title="<b>\x1b\ud800")
    assert "<h1>&lt;b&gt;\\x1b\\ud800</h1>" in path.read_text(encoding="utf-8")
