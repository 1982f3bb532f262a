"""Font fallback, so that figures can show class names in any script."""

from contextlib import suppress

from matplotlib.font_manager import fontManager, get_font

_BUNDLED_FAMILY = "DejaVu Sans"


def find_font_families(text: str) -> list[str]:
    """Return Matplotlib's bundled family, then installed ones for the rest of `text`'s glyphs."""
    bundled_font = get_font(fontManager.findfont(_BUNDLED_FAMILY))
    missing_code_points = set(map(ord, text)) - bundled_font.get_charmap().keys()
    families = [_BUNDLED_FAMILY]
    for font in fontManager.ttflist:
        # The Last Resort font maps every code point, but only to a placeholder glyph.
        if missing_code_points and font.style == "normal" and "Last Resort" not in font.name:
            with suppress(OSError, RuntimeError):
                if covered := missing_code_points & get_font(font.fname).get_charmap().keys():
                    families.append(font.name)
                    missing_code_points -= covered
    return families
