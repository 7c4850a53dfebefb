"""The evaluate stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Score the model NAME on the test rows."""
    pipeline.evaluate(name)


if __name__ == "__main__":
    pipeline.run(main)
