"""`KeyTable`: renames the keys of nested JSON objects between code names and stored names."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class KeyTable:
    """The keys of one JSON object.

    Attributes:
        names: The stored name of each field, in stored order.
        children: The table of each field that holds an object or a list of objects.
        variants: Additional `names` for each value of the first field, which names a subclass.
        is_open: Whether fields outside `names` are stored under their own names.
    """

    names: dict[str, str]
    children: dict[str, "KeyTable"] = field(default_factory=dict)
    variants: dict[str, dict[str, str]] = field(default_factory=dict)
    is_open: bool = False

    def translate(self, value: Any, *, to_stored: bool) -> Any:
        """Rename the keys in `value`. When reading, unknown keys are left to validation."""
        if isinstance(value, list):
            return [self.translate(item, to_stored=to_stored) for item in value]
        if not isinstance(value, dict):
            return value
        table, remaining = self._select_variant(value, to_stored), dict(value)
        translated = {}
        for name, stored_name in table.names.items():
            old_key, new_key = (name, stored_name) if to_stored else (stored_name, name)
            if old_key in remaining:
                item, child = remaining.pop(old_key), table.children.get(name)
                translated[new_key] = child.translate(item, to_stored=to_stored) if child else item
        if to_stored and remaining and not table.is_open:
            raise KeyError(f"format_v1 has no stored name for the fields {list(remaining)}")
        return translated | remaining

    def _select_variant(self, value: dict[str, Any], to_stored: bool) -> "KeyTable":
        name, stored_name = next(iter(self.names.items()))
        variant = self.variants.get(str(value.get(name if to_stored else stored_name)))
        return self if variant is None else replace(self, names=self.names | variant, is_open=False)
