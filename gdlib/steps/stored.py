"""What the earlier stages of a project have written."""

from pathlib import Path

from gdlib.console import quoted, suggestion
from gdlib.errors import GdlibError
from gdlib.model.comparison import Difference, Judged, are_comparable, differences
from gdlib.model.model import Model, load
from gdlib.params import Params
from gdlib.steps.evaluate import scored
from gdlib.steps.record import Training
from gdlib.tables.store import SplitTable
from gdlib.terms.encoding import Encoding


def table(name: str, project: Path = Path()) -> SplitTable:
    return SplitTable(project / f"data/split/{name}")


def prepared(name: str, project: Path = Path()) -> tuple[SplitTable, Encoding]:
    """A data set's rows and encoding, once `dvc repro` has made them."""
    path = project / f"data/encoding/{name}.json"
    if not path.exists():
        hint = suggestion(name, [each.stem for each in path.parent.glob("*.json")])
        raise GdlibError(
            f"{project.resolve()} has no prepared data set {quoted(name)}."
            + (hint or " Run `dvc repro` in the project first.")
        )
    return table(name, project), Encoding.model_validate_json(path.read_bytes())


def trained(name: str) -> tuple[Model, SplitTable]:
    dataset = Params().model(name).dataset
    return load(f"models/{name}.json"), table(dataset)


def record(name: str) -> Training:
    return Training.model_validate_json(Path(f"data/training/{name}.json").read_bytes())


def tested(name: str) -> tuple[Model, SplitTable]:
    """`trained`, with the fit that never saw the test rows."""
    model, rows = trained(name)
    return record(name).tested(model) if Params().model(name).refit else model, rows


def differences_of(name: str, rival: str) -> list[Difference]:
    """On their data set's test rows."""
    (model, rows), (other, _) = tested(name), tested(rival)
    if not (rows.info.test_rows and are_comparable(model, other)):
        return []
    return differences(*(Judged.of(each, scored(each, rows, "test")) for each in (model, other)))
