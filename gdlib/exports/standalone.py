"""A model exported by gdlib: `predict(row)`. It needs only Python's standard library."""

import bisect
import datetime
import itertools
import math
import re
import unicodedata
from array import array
from collections.abc import Mapping
from typing import Any

_EPOCH = datetime.datetime(1970, 1, 1)
_PADDING = " \t\r\n\0\x1a\xa0\u202f\u3000\ufeff"
# Before Python 3.11, `fromisoformat` reads neither Z, nor +0100, nor most fractions of a second.
_ISO_DATE = re.compile(
    r"(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d?):?(\d\d)(?::?(\d\d(?:[.,]\d+)?))?"
    r" ?(?:(Z|UTC|GMT)|([+-])(\d\d)(?::?(\d\d))?)?)?",
    re.IGNORECASE,
)


def predict(row: Mapping[str, Any]) -> dict[str, Any]:
    """`row` maps each column to a number, text, date, time or duration; or None if missing."""
    quantities, categories = MODEL["quantities"], MODEL["categories"]
    inputs = {name: _read_quantity(row, name, quantities[name]) for name in quantities}
    inputs |= {name: _find_code(_cell(row, name), categories[name]) for name in categories}
    parts = [MODEL["intercept"]]
    for points in MODEL["points"]:
        pairs = zip(points["codes"], points["values"])
        parts += [values for code, values in pairs if inputs[points["column"]] == code]
    inputs |= {name: None for name in quantities if inputs[name] in quantities[name]["special"]}
    parts += [_line(inputs, **line) for line in MODEL["lines"]]
    parts += [_grid(inputs, **grid) for grid in MODEL["grids"]]
    scores = [math.fsum(column) for column in zip(*parts)]
    return dict(zip(MODEL["outputs"], _outputs(scores, inputs)))


def _outputs(scores: list[float], inputs: dict[str, Any]) -> list[Any]:
    if MODEL["link"] == "identity":
        return scores
    if MODEL["link"] == "log":
        exposure = inputs[MODEL["exposure"]] if MODEL["exposure"] else 1
        if exposure is None or exposure < 0:
            raise ValueError(f"{MODEL['exposure']!r} must be an exposure of 0 or more")
        return [exposure and math.exp(min(scores[0] + math.log(exposure), MODEL["largest_score"]))]
    both = [0.0, *scores] if len(scores) == 1 else scores
    odds = [math.exp(score - max(both)) for score in both]
    probabilities = [own / sum(odds) for own in odds]
    if len(scores) == 1:
        return [MODEL["labels"][scores[0] > MODEL["cut"]], probabilities[1]]
    return [MODEL["labels"][scores.index(max(scores))], *probabilities]


def _cell(row: Mapping[str, Any], name: str) -> Any:
    """None for any kind of missing value."""
    keys = [name] if name in row else [key for key in row if _tidy(key) == name]
    keys = keys or [key for key in row if _tidy(key).casefold() == name.casefold()]
    if len(keys) != 1:
        raise KeyError(f"the row needs one column named {name!r}")
    value = row[keys[0]]
    return None if str(value).strip() in ("", "nan", "NaN", "NaT", "<NA>") else value


def _tidy(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(value)).split())


def _read_quantity(row: Mapping[str, Any], name: str, quantity: dict[str, Any]) -> Any:
    """A number; a date as days since 1970; or a time as seconds. None if it is missing."""
    value = _cell(row, name)
    if value is None:
        return None
    if quantity["type"] == "date":
        number = _read_date(value, name, quantity["zone_rule"]) / 86_400
    elif isinstance(value, datetime.timedelta):
        number = value.total_seconds()
    elif quantity["type"] == "time" and ":" in str(value):
        parts = zip(str(value).lstrip("-").split(":"), (3600, 60, 1))
        number = math.copysign(sum(float(n) * unit for n, unit in parts), -(str(value)[0] == "-"))
    else:
        number = _read_number(value, quantity["missing"] + quantity["special"])
    return None if math.isnan(number) or number in quantity["missing"] else number


def _read_number(value: Any, codes: list[float]) -> float:
    """With a code that float32 has rounded restored to its exact value."""
    number = float({"true": 1, "false": 0}.get(str(value).strip().lower(), value))
    if number in codes or (number.is_integer() and not _is_float32(value)):
        return number
    return next((code for code in codes if array("f", [code])[0] == number), number)


def _is_float32(value: Any) -> bool:
    return type(value).__name__ == "float32"  # NumPy's, which is not imported


def _read_date(value: Any, name: str, zone_rule: dict[str, Any]) -> float:
    """Seconds since 1970 in local wall-clock time."""
    is_datetime = isinstance(value, datetime.datetime)
    match = _ISO_DATE.fullmatch(str(value.replace(tzinfo=None) if is_datetime else value).strip())
    if match is None:
        raise ValueError(f"column {name!r}: {value!r} is not a date or ISO 8601 text")
    year, month, day, hour, minute = (int(field or 0) for field in match.groups()[:5])
    second, utc, sign, offset_hours, offset_minutes = match.groups()[5:]
    seconds = (datetime.datetime(year, month, day, hour, minute) - _EPOCH).total_seconds()
    seconds += float((second or "0").replace(",", "."))
    if is_datetime and value.tzinfo:
        offset = value.utcoffset().total_seconds()
        is_converted = value.tzname() == "UTC"
    elif utc or sign:
        offset = (
            0 if utc else int(sign + "60") * (int(offset_hours) * 60 + int(offset_minutes or 0))
        )
        is_converted = offset == 0 and zone_rule["scope"] == "utc"
    else:
        return seconds
    if not is_converted and zone_rule["scope"] != "aware":
        return seconds
    local_offset = zone_rule["offsets"][bisect.bisect(zone_rule["transitions"], seconds - offset)]
    if local_offset is None:
        raise ValueError(f"column {name!r}: {value!r} {MODEL['unknown_offset_message']}")
    return seconds - offset + local_offset


def normalize_level(text: str, match_case: bool) -> str:
    """The key of a category's text."""
    return _tidy(text) if match_case else _tidy(unicodedata.normalize("NFKC", text)).casefold()


def _find_code(value: Any, codes: dict[str, Any]) -> int:
    if value is None:
        return codes["blank"]
    value = float(value) if _is_float32(value) else value
    text = re.sub(r'^"([^"]*)"$', r"\1", str(value).strip(_PADDING))
    key = normalize_level(text, codes["match_case"])
    if key in codes["of_text"]:
        return codes["of_text"][key]
    if re.fullmatch(MODEL["number_pattern"], key.lower()):
        for interval in codes["of_number"]:
            if interval["low"] <= float(key) <= interval["high"]:
                return interval["code"]
    return codes["other"]


def _line(
    inputs: dict[str, Any], column: str, origin: float, slope: list[float], blank: list[float]
) -> list[float]:
    x = inputs[column]
    return blank if x is None else [own * (x - origin) for own in slope]


def _grid(
    inputs: dict[str, Any], axes: list[dict[str, Any]], values: list[list[float]]
) -> list[float]:
    """The values at the nodes around the row, each by its share."""
    last = axes[-1]
    width = len(last["knots"]) + 1 if "knots" in last else last["nodes"][-1] + 1
    total = [0.0] * len(values[0])
    for corner in itertools.product(*(_neighbours(inputs[a["column"]], a) for a in axes)):
        node = corner[-1][0] + width * corner[0][0] * (len(axes) - 1)
        share = math.prod(share for _, share in corner)
        total = [own + share * value for own, value in zip(total, values[node])]
    return total


def _neighbours(x: Any, axis: dict[str, Any]) -> list[tuple[int, float]]:
    if "nodes" in axis:
        return [(axis["nodes"][x], 1.0)]
    knots = axis["knots"]
    if x is None:
        return [(len(knots), 1.0)]
    if axis["part"] == "hour":
        x = round(x * 86_400) // 3600 % 24
    elif axis["part"]:
        day = _EPOCH + datetime.timedelta(math.floor(x))
        x = day.month if axis["part"] == "month" else day.weekday()
    after = bisect.bisect(knots, x)
    if after in (0, len(knots)):
        return [(max(after - 1, 0), 1.0)]
    # Not 1 - weight, which would lose precision when an end knot lies far from the data.
    low, high = knots[after - 1], knots[after]
    return [(after - 1, (high - x) / (high - low)), (after, (x - low) / (high - low))]


MODEL: dict[str, Any] = {}
