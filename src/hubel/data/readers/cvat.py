"""The format "CVAT for images": an XML file whose `image` elements contain `tag` elements."""

from dataclasses import replace
from pathlib import Path
from typing import Any, override
from xml.etree import ElementTree

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions
from hubel.core.task import LabelFormat
from hubel.data.readers.base import PathReader
from hubel.data.readers.json_records import create_record_table
from hubel.data.readers.table import read_annotation_table
from hubel.data.split_names import find_split
from hubel.data.tabular.labels import get_requested_format
from hubel.data.tabular.structured_cells import create_detection_error
from hubel.data.tabular.text_files import read_table_text
from hubel.errors import DataError


class CvatReader(PathReader):
    """Reads tags as labels and subsets as splits. Each attribute of a tag is another column."""

    suffixes = (".xml",)

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        root = _parse_xml(path, options)
        if root.tag == "annotation" and root.find("filename") is not None:
            raise create_detection_error(path, "a Pascal VOC file of bounding boxes")
        if root.find("image/tag") is None:
            if root.find("image/*") is not None or root.find("track") is not None:
                raise create_detection_error(path, "a CVAT export of boxes or other shapes")
            raise DataError(
                f"{path} has no image tags. Expected an export in the format 'CVAT for images', "
                'with elements such as <image name="a.jpg"><tag label="cat"/></image>.'
            )
        records = list(map(_create_record, root.iterfind("image")))
        table = create_record_table(path, records)
        # CVAT exports an image that nobody has looked at like one to which no tag applies.
        is_multilabel = get_requested_format(options) is LabelFormat.CLASS_LIST
        if not is_multilabel and options.label_column != NO_LABEL_COLUMN:
            indices = [index for index, record in enumerate(records) if not record["label"]]
            table = replace(table, excluded_rows=dict.fromkeys(indices, "the image has no tag"))
        label_column = "label" if options.label_column is None else options.label_column
        options = replace(options, path_column="path", label_column=label_column)
        return read_annotation_table(path, table, options, "CVAT export")


def _parse_xml(path: Path, options: ReadOptions) -> ElementTree.Element:
    text = read_table_text(path, options.encoding)
    # Expat loads no external DTD, so an entity can only be declared here.
    if "<!ENTITY" in text:
        raise DataError(f"{path} declares XML entities, which are not expanded. Remove them.")
    try:
        return ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise DataError(f"{path} is not valid XML: {error}.") from error


def _create_record(image: ElementTree.Element) -> dict[str, Any]:
    attributes = {entry.get("name", ""): entry.text for entry in image.iterfind("tag/attribute")}
    return {
        **attributes,
        "path": image.get("name"),
        "label": [tag.get("label") for tag in image.iterfind("tag")],
        "split": find_split(image.get("subset", "")),
    }
