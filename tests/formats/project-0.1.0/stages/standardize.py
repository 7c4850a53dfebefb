"""The standardize stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Learn the scaling and levels of the data set NAME from its training rows."""
    pipeline.standardize(name)


if __name__ == "__main__":
    pipeline.run(main)
