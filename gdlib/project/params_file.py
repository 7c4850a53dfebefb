"""A new project's params.yaml: every tunable written out, and each decision with its reason."""

import io
import sys
import textwrap
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from gdlib.api import MODEL_NAME
from gdlib.params import ColumnParams, DatasetParams, FileParams, MemoryParams, ModelParams, Section
from gdlib.steps.messages import column_decisions
from gdlib.steps.record import family_of
from gdlib.tables.plan import SUBJECT_ID_REASON
from gdlib.tables.readers.source import key_of
from gdlib.tables.store import TableInfo
from gdlib.terms.encoding import Encoding

DATASET_NAME = "table"
_MOST_COLUMNS = 2000  # DVC copies params into its lock file and slows down; plain ones need no line
# The next export of the table may differ, so these are decided again on each run.
_REVISABLE_REASONS = ("constant", "empty", "every level is rare", SUBJECT_ID_REASON)
_YAML_1_1 = VersionedResolver((1, 1))  # PyYAML's version, in which `no` and `on` are booleans


def params_text(
    dataset: DatasetParams,
    model: ModelParams,
    memory: MemoryParams,
    info: TableInfo,
    encoding: Encoding,
) -> str:
    data = dataset.model_dump(exclude={"columns"})
    data = {key: data[key] for key in sorted(data, key=lambda key: key in FileParams.model_fields)}
    data |= {"target": info.target, "task": "classification" if info.labels else "regression"}
    if info.labels and len(info.labels) == 2:
        data["positive"] = info.labels[1]
    if dataset.test_size > 1:
        data["test_size"] = int(dataset.test_size)
    settings, family = model.model_dump(by_alias=True, mode="json"), family_of(model, info)
    settings |= {"dataset": DATASET_NAME, "family": family.name, "power": family.power}
    size = memory.memory if memory.memory == "auto" else memory.bytes
    lines = [
        "# Change a value and run `dvc repro`, or try one with `dvc exp run -S KEY=VALUE`.",
        "",
        *_settings(0, MemoryParams, {"memory": size}),
        "",
        "datasets:",
        f"  {DATASET_NAME}:",
        *_settings(4, DatasetParams, data),
        *_column_lines(dataset, encoding),
        "",
        "models:",
        f"  {MODEL_NAME}:",
        *_settings(4, ModelParams, settings),
    ]
    return "\n".join(lines) + "\n"


def _column_lines(dataset: DatasetParams, encoding: Encoding) -> list[str]:
    decisions = column_decisions(encoding)
    roles = dataset.weight, dataset.exposure, dataset.group_column
    elsewhere = {key_of(name) for name in (*dataset.drop, *roles) if name}
    chosen = {key_of(name): own for name, own in dataset.columns.items()}
    # Columns that have no line above, such as the target, keep the settings that were given.
    unlisted = chosen.keys() - set(map(key_of, decisions))
    lines = [
        _line(6, name, own.model_dump(exclude_defaults=True), None)
        for name, own in dataset.columns.items()
        if key_of(name) in unlisted
    ]
    for name, (kind, remark) in decisions.items():
        is_plain = (
            len(decisions) > _MOST_COLUMNS and kind != "left out" and key_of(name) not in chosen
        )
        if key_of(name) in elsewhere or is_plain:
            continue
        if kind != "left out":
            own = chosen.get(key_of(name), ColumnParams())
            extras = own.model_dump(exclude={"type", "reason"}, exclude_defaults=True)
            lines.append(_line(6, name, {"type": kind, **extras} if extras else kind, remark))
        elif remark in _REVISABLE_REASONS:
            lines.append(_line(6, name, "auto", f"left out for now: {remark}"))
        else:
            lines.append(_line(6, name, {"type": "drop", "reason": remark}, None))
    note = DatasetParams.by_key()["columns"].description
    return [f"{'    columns:':32}# {note}", *lines] if lines else [_line(4, "columns", {}, note)]


def _settings(indent: int, kind: type[Section], values: dict[str, Any]) -> list[str]:
    return [_line(indent, key, values[key], kind.by_key()[key].description) for key in values]


def _line(indent: int, key: str, value: Any, note: str | None) -> str:
    yaml, pair, out = YAML(), CommentedMap({key: value}), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, True, sys.maxsize
    pair.fa.set_block_style()
    yaml.dump(pair, out)
    line = textwrap.indent(out.getvalue().rstrip(), " " * indent)
    return f"{line:31} # {note}" if note else line


class _Representer(RoundTripRepresenter):
    def text(self, text: str) -> ScalarNode:
        """Only a word goes without quotes, and only one that every YAML reader takes for text."""
        tag, unquoted = "tag:yaml.org,2002:str", _YAML_1_1.resolve(ScalarNode, text, (True, False))
        is_word = text.isidentifier() and unquoted == tag
        return self.represent_scalar(tag, text, style=None if is_word else '"')


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(type(None), SafeRepresenter.represent_none)
