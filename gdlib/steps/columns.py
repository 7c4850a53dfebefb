"""Lists of columns, as they are typed on a command line."""

from pathlib import Path
from typing import Any

from gdlib.params import FileParams, checked
from gdlib.tables.readers import open_table


def named(given: list[str], table: Path, known: list[str], settings: dict[str, Any]) -> list[str]:
    """A comma separates names, unless the table has a column with that very name."""
    if not any("," in text for text in given):
        return given
    spelling = checked(FileParams, {key: settings.get(key) for key in FileParams.by_key()})
    source = open_table(table, spelling, known)
    return [name for text in given for name in ([text] if source.find(text) else text.split(","))]
