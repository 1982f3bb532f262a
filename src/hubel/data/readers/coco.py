"""COCO captions: a JSON file with a list of `images`, and `annotations` that refer to them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import override

from hubel.core.dataset import Dataset, ReadOptions
from hubel.data.readers.base import PathReader
from hubel.data.tabular.input_columns import Table, read_table
from hubel.data.tabular.parsing import check_table_size, format_cell
from hubel.data.tabular.paths import PathResolver
from hubel.errors import DataError


class CocoReader(PathReader):
    """Reads a COCO captions file as a table with the columns `path` and `caption`."""

    suffixes = (".json",)

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        check_table_size(path, path.stat().st_size)
        try:
            document = json.loads(path.read_bytes())
            file_names = {
                format_cell(image["id"]): format_cell(image["file_name"])
                for image in document["images"]
            }
            annotations = document["annotations"]
            paths = [file_names.get(format_cell(entry["image_id"]), "") for entry in annotations]
            captions = [format_cell(entry["caption"]) for entry in annotations]
        except (KeyError, TypeError, RecursionError) as error:
            raise DataError(
                f"{path} is not a file of COCO captions. Expected `images`, each with `id` and "
                "`file_name`, and `annotations`, each with `image_id` and `caption`."
            ) from error
        table = Table(str(path), {"path": paths, "caption": captions}, range(1, len(paths) + 1))
        # COCO keeps this file in `annotations/`, beside the image directories.
        directory = path.absolute().parent
        root = directory.parent if directory.name.lower() == "annotations" else path.parent
        return read_table(table, PathResolver(root), replace(options, path_column="path"))
