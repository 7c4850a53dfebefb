"""Writes format-2/: run it with the last gdlib that wrote model format 2 on PYTHONPATH."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import gdlib

DIRECTORY = Path(__file__).parent / "format-2"
PAIRS = [["income", "region"], ["age", "seen"]]
MODELS = {
    "linear": ("amount", {"effects": "linear", "lambda_": 0.01}),
    "curves": ("amount", {"effects": "curves"}),
    "pairs": ("lapsed", {"effects": "curves", "pairs": PAIRS, "threshold": 0.4}),
    "classes": ("tier", {"effects": "curves"}),
    "poisson": ("claims", {"family": "poisson", "exposure": "years", "effects": "curves"}),
    "tweedie": ("cost", {"family": "tweedie", "exposure": "years", "effects": "linear"}),
}


def generate_table(row_count: int, seed: int, spread: float) -> pd.DataFrame:
    """`spread` above 1 puts numbers and dates beyond the range that 1 gives."""
    rng = np.random.default_rng(seed)
    minutes = np.round(rng.uniform(-300, 300, row_count) * spread * 1440)
    seen = pd.Timestamp("2022-06-01", tz="UTC") + pd.to_timedelta(minutes, "min")
    regions = ["North", "north ", "Süd", "SÜD", "East.", "", *(f"isle {n}" for n in range(40))]
    table = pd.DataFrame(
        {
            "age": np.round(45 + rng.uniform(-20, 20, row_count) * spread),
            "income": np.round(3000 + rng.uniform(-900, 900, row_count) * spread, -1),
            "stock": rng.choice([-999, 0, 1, 2, 3, 4, 5], row_count),
            "region": rng.choice(regions, row_count, p=[0.15] * 6 + [0.0025] * 40),
            "member": rng.choice(["yes", "no"], row_count),
            "seen": [moment.isoformat() for moment in seen.tz_convert("America/New_York")],
            "years": np.round(rng.uniform(0.2, 2, row_count), 2),
        }
    )
    score = np.sin(table.age / 6) + table.income / 900 * table.region.eq("North") / 3
    score += table.stock.eq(-999) + 1.5 * (seen.hour > 14) + (seen.day_of_week > 4) + minutes / 9e5
    amount = score + rng.normal(0, 0.2, row_count)
    claims = rng.poisson(table.years * np.exp(score.clip(upper=3) - 1))
    table.loc[::11, "age"], table.loc[::17, "seen"] = np.nan, None
    return table.assign(
        amount=amount,
        lapsed=np.where(amount > 1.2, "lapsed", "renewed"),
        tier=pd.qcut(amount, 3, ["low", "mid", "high"]).astype(str),
        claims=claims,
        cost=rng.gamma(claims * 2.0, 50),
    )


def write_fixtures() -> None:
    targets = list({target for target, _ in MODELS.values()})
    training, new_rows = generate_table(600, 0, 1), generate_table(40, 1, 2.5).drop(columns=targets)
    new_rows.loc[1:4, "seen"] = [
        *("2022-03-05T23:30:00Z", "2022-03-05 23:30:00", "2022-03-05T23:30:00+05:30", "2022-03-05")
    ]
    new_rows.loc[5:6, "region"] = ["West", "EAST"]
    DIRECTORY.mkdir(exist_ok=True)
    new_rows.to_csv(DIRECTORY / "new-rows.csv", index=False)
    predictions = {}
    for name, (target, settings) in MODELS.items():
        table = training.drop(columns=list(set(targets) - {target}))
        model = gdlib.fit(table, target, verify=False, **settings)
        assert model.format == 2
        content = json.dumps(model.model_dump(by_alias=True), ensure_ascii=False)
        (DIRECTORY / f"{name}.json").write_text(content + "\n", "utf-8")
        predict = model.predict_proba if model.labels else model.predict
        predictions[name] = predict(DIRECTORY / "new-rows.csv", allow_unusual=True).tolist()
    (DIRECTORY / "predictions.json").write_text(json.dumps(predictions) + "\n")


if __name__ == "__main__":
    write_fixtures()
