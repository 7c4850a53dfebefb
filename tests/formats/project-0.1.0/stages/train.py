"""The train stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Fit the model NAME, and write models/NAME.json."""
    pipeline.train(name)


if __name__ == "__main__":
    pipeline.run(main)
