"""The `gdlib` command. The steps load on first use, so that --help is instant."""

import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

import gdlib
from gdlib import exports, process, project, steps
from gdlib.console import log, quoted, reporting, show
from gdlib.errors import GdlibError
from gdlib.files import refuse_to_overwrite
from gdlib.params import DatasetParams, EvaluateParams, FileParams, MemoryParams, ModelParams, about


class _Program(typer.Typer):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        process.take_over()
        return super().__call__(*arguments, **options)


app = _Program(
    help="Turn a table into a model that is accurate, readable, reproducible and verified.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Command = Callable[..., None]
Options = dict[str, FieldInfo]

_SETTINGS = ModelParams.by_key() | DatasetParams.by_key() | MemoryParams.by_key()
FILE_OPTIONS = FileParams.by_key()
TRAINING_OPTIONS: Options = {
    # These three stand for `columns`, which is too nested for an option.
    "categorical": about([], "read columns as categories, even numbers or ids", "COLUMNS"),
    "numeric": about([], "read columns as numbers, even ids, constants or codes", "COLUMNS"),
    "reference": about([], "the level that others are compared with", "COLUMN=LEVEL"),
    **{key: field for key, field in _SETTINGS.items() if field.description and key != "columns"},
}
_DRIFT_ERROR_CODE = 2
_COLUMN_LISTS = ("drop", "categorical", "numeric", "unpenalised")
_REPEATABLE = (*_COLUMN_LISTS, "missing", "relabel", "reference", "pairs", "monotone")

Target = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]
TABLE_HELP = "CSV, TSV or JSON (compressed too), Parquet, Feather, ORC, xlsx, Stata or SAS."
Table = Annotated[Path, typer.Argument(metavar="FILE", help=TABLE_HELP)]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.json")]


def with_options(options: Options) -> Callable[[Command], Command]:
    """Give a command these options as its `**settings`. The schema of params.yaml checks them."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = list(signature.parameters.values())[:-1]
        for key, field in options.items():
            text = str(field.description)
            if key in _REPEATABLE:
                text += "; repeat it" + (", or use commas" if key in _COLUMN_LISTS else " for more")
            elif key == "effects":
                text += (
                    " [default: auto; with a fixed --lambda or sgd, linear, or curves for --pairs]"
                )
            elif key == "seed":
                text += ", and for sgd [default: 0]"
            elif field.default is not None:
                text += f" [default: {str(field.default).lower()}]"
            placeholder = field.title or "|".join(_choices(field.annotation))
            flag = "--" + key.replace("_", "-")
            option = typer.Option(None, flag, metavar=placeholder, help=text)
            kind = list[str] | None if key in _REPEATABLE else str | None
            name, keyword = f"{key}_", inspect.Parameter.KEYWORD_ONLY  # `lambda` is Python's word
            parameters.append(inspect.Parameter(name, keyword, default=option, annotation=kind))
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return decorate


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    if kind is bool:
        return ["true", "false"]
    return [choice for member in get_args(kind) for choice in _choices(member)]


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    settings = {key[:-1]: value for key, value in settings.items() if value not in (None, [])}
    if "names" in settings:
        settings["names"] = settings["names"].split(",")
    return settings


def _parsed(settings: dict[str, Any], table: Path, target: str) -> dict[str, Any]:
    settings = _given(settings)
    if "," in settings.get("lambda", ""):
        settings["lambda"] = [part.strip() for part in settings["lambda"].strip("[]").split(",")]
    if "pairs" in settings:
        settings["pairs"] = [pair.split(",") for pair in settings["pairs"]]
    for key in {"relabel", "monotone"} & set(settings):
        settings[key] = dict(_sides(pair, key) for pair in settings[key])
    for key in set(_COLUMN_LISTS) & set(settings):
        settings[key] = steps.columns.named(settings[key], table, [target], settings)
    settings["columns"] = {
        name: {"type": "number", "missing_codes": "none"} for name in settings.pop("numeric", [])
    }
    for name, level in (_sides(pair, "reference") for pair in settings.pop("reference", [])):
        settings["columns"][name] = {"type": "category", "reference": level}
    return settings


def _sides(pair: str, option: str) -> tuple[str, str]:
    """Split at the = that is not part of a label's <= or >=."""
    cuts = [n for n, char in enumerate(pair) if char == "=" and n and pair[n - 1] not in "<>"]
    if len(cuts) != 1:
        raise GdlibError(f"--{option} takes {TRAINING_OPTIONS[option].title}, not {quoted(pair)}.")
    return pair[: cuts[0]], pair[cuts[0] + 1 :]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gdlib {gdlib.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
@with_options(TRAINING_OPTIONS)
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the project goes.")],
    data: Annotated[Path, typer.Option(metavar="FILE", help=f"The table: {TABLE_HELP}")],
    target: Target,
    **settings: Any,
) -> None:
    """Make a DVC project for a table. `dvc repro` in DIR then trains its model, `baseline`."""
    with reporting():
        settings = _parsed(settings, data, target)
        show(project.create.create_project(folder, data, target, settings))


@app.command()
@with_options(TRAINING_OPTIONS)
def fit(
    table: Table,
    target: Target,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL.json", help="Where the model goes.")
    ],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML report.")
    ] = None,
    verify: Annotated[bool, typer.Option(help="Check the model against scikit-learn.")] = True,
    **settings: Any,
) -> None:
    """Train, evaluate and verify a model at once, with no project."""
    with reporting():
        refuse_to_overwrite(output, table, settings["test_path_"])
        if report and report.resolve() == output.resolve():
            raise GdlibError("--report and --output name the same file.")
        gdlib.fit(
            table, target, verify=verify, report=report, **_parsed(settings, table, target)
        ).save(output)
        log.info("Saved %s.", output)


@app.command()
@with_options(FILE_OPTIONS)
def predict(
    model: ModelFile,
    table: Table,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUT.csv", help="CSV or Parquet. Default: standard output."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            "--keep", "--id", metavar="COLUMNS", help="Copy columns, such as ids, to the output."
        ),
    ] = None,
    reasons: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=100,
            help="Name the N columns or pairs that moved each score most.",
        ),
    ] = 0,
    allow_unusual: Annotated[
        bool,
        typer.Option("--allow-unusual", help="Go on if most of a column is unlike the training's."),
    ] = False,
    **settings: Any,
) -> None:
    """Write CSV or Parquet with a prediction for each row, and for classes, probabilities."""
    with reporting():
        refuse_to_overwrite(output, table, model)
        if output and output.suffix.lower() in (".xlsx", ".xls", ".gz", ".tsv"):
            raise GdlibError(f"Predictions are written as .csv or .parquet, not {output.suffix}.")
        settings = _given(settings) | {"allow_unusual": allow_unusual}
        steps.predict.predict_file(model, table, output, keep or [], reasons, settings)


@app.command()
@with_options({key: field for key, field in EvaluateParams.by_key().items() if field.description})
def evaluate(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL.json...")],
    data: Annotated[Path, typer.Option(metavar="FILE", help=f"With the target: {TABLE_HELP}")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    **settings: Any,
) -> None:
    """Score models on a labelled file, and say whether each really differs from the first."""
    with reporting():
        show(steps.judge.judge(models, data, as_json, _given(settings)))


@app.command()
@with_options(FILE_OPTIONS)
def drift(model: ModelFile, table: Table, **settings: Any) -> None:
    """Compare a file with the training rows. Exit code: 0 for no drift, 1 for drift, 2 on error."""
    has_drifted = True
    try:
        with reporting(_DRIFT_ERROR_CODE):
            text, has_drifted = steps.watch.watch(model, table, _given(settings))
            show(text)
    except Exception:  # Python's own exit code for an uncaught exception would mean drift
        traceback.print_exc()
        raise typer.Exit(_DRIFT_ERROR_CODE) from None
    raise typer.Exit(int(has_drifted))


@app.command()
def export(
    model: ModelFile,
    to: Annotated[Literal["sql", "python"], typer.Option(metavar="sql|python")],
    dialect: Annotated[
        str | None, typer.Option(metavar="NAME", help="For SQL: sqlite, duckdb or postgres.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="For SQL: TABLE, or SCHEMA.TABLE.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="For SQL: also select a column; repeat it for more."),
    ] = None,
) -> None:
    """Print the model as one SQL query, or as a Python module that needs no package."""
    with reporting():
        if to == "python" and (dialect or table or keep):
            raise GdlibError("--dialect, --table and --keep are for --to sql.")
        if to == "sql" and not (dialect and table):
            raise GdlibError("--to sql needs --dialect, such as postgres, and --table.")
        formula = exports.formula.formula_of(gdlib.load(model))
        if dialect and table:
            text = exports.sql.query(formula, dialect, table, keep or [])
        else:
            text = exports.python.module(formula)
        sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the terminal's encoding is
        sys.stdout.flush()
