import re

import pandas as pd
import pytest
from helpers import ROOT

from gdlib import pipeline


@pytest.mark.slow
def test_the_commands_of_the_tutorial(example, run):
    clone = example / "clone"
    for name in ("customers", "customers_later"):
        pipeline.generate(name)
    clone.mkdir()
    (example / "data").rename(clone / "data")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S)
    script = "".join(blocks).replace(" && ", "\n")  # or a failure before && would go unnoticed
    printed = run("bash", "-ec", script, cwd=clone)
    for text in ("split by 'customer_id'", "models.baseline.lambda", "is worse than", "resemble"):
        assert text in printed
    project = example / "churn"
    assert (project / "first.json").read_bytes() == (project / "models/baseline.json").read_bytes()
    assert "bill \u00d7 plan" in set(pd.read_csv(project / "predictions.csv").reason_1)
    assert (project / "churn.sql").read_text("utf-8").startswith("SELECT")
