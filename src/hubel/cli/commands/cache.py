"""`hubel cache`."""

from typing import Annotated, Any

from typer import Option

from hubel.cli import options
from hubel.cli.output import print_json, print_lines


def run_cache(
    clear: Annotated[bool, Option("--clear", help="Delete all entries.")] = False,
    as_json: options.JsonFlag = False,
) -> None:
    """List or clear the cache of decoded inputs and features."""
    from hubel.data.cache import ContentCache

    cache = ContentCache()
    if clear:
        cache.clear()
    entries: list[dict[str, Any]] = cache.summarize_contents()
    total_bytes = sum(entry["bytes"] for entry in entries)
    limit = cache.limit_bytes
    if as_json:
        print_json(
            {"path": str(cache.path), "bytes": total_bytes, "limit": limit, "entries": entries}
        )
        return
    print_lines(f"{cache.path}: {total_bytes / 1e6:,.0f} MB of at most {limit / 1e6:,.0f} MB")
    for entry in entries:
        print_lines(f"{entry['bytes'] / 1e6:9,.1f} MB  {entry['count']:9,} inputs  {entry['kind']}")
