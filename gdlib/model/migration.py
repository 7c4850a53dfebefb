"""Model files of earlier formats, rewritten in today's so that they predict exactly as they did."""

from typing import Any

FORMAT = 3


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Raises KeyError, TypeError or AttributeError where the file lacks its format's parts."""
    for version, migrate in ((1, _from_format_1), (2, _migrate_format_2)):
        if content["format"] == version:
            content = migrate(content)
    return content


def _migrate_format_2(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"format": 3}


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    encoding, labels, uncertainty = old["encoding"], old["labels"], old.get("uncertainty")
    spelling = encoding["spelling"]
    # Format 1 had one spelling for all columns, and checked no cell against the training rows.
    reading = {
        "decimal": spelling.get("decimal") or ".",
        "units": "as_written",
        "order": {True: "day", False: "month", None: None}[spelling.get("day_first")],
    }
    unrecorded = {"reading": reading, "low": None, "high": None}
    numbers = [
        number | unrecorded | {"missing_share": None if number["indicator"] else 0.0}
        for number in encoding["numbers"]
    ]
    # Format 1 named its pooled levels, and gave no other value their term.
    categories = [
        each
        | {"rare": len(each["rare"]), "rare_names": each["rare"] or None}
        | {"reference": None, "match_loosely": False}
        for each in encoding["categories"]
    ]
    if uncertainty:  # its fold deviations were of the coefficients as stored
        uncertainty = uncertainty | {"of_contrasts": uncertainty["kind"] == "standard error"}
    return old | {
        "format": 2,
        "class_weight": None,
        "reference_label": labels[0] if len(labels or []) > 2 else None,
        "aliased": [],
        "uncertainty": uncertainty,
        "encoding": encoding
        | {"numbers": numbers, "categories": categories}
        | {"spelling": {"missing": spelling.get("missing", []), "lenient": True}},
    }
