"""The generate stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Write the synthetic table NAME to data/raw/NAME.csv."""
    pipeline.generate(name)


if __name__ == "__main__":
    pipeline.run(main)
