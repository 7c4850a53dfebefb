"""The explain stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Write the coefficient table of the model NAME, and draw its part of the report."""
    pipeline.explain(name)


if __name__ == "__main__":
    pipeline.run(main)
