"""The split stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Read the data set NAME, and store its training rows, folds and test rows."""
    pipeline.split(name)


if __name__ == "__main__":
    pipeline.run(main)
