"""The download stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Fetch the table NAME to data/raw/NAME.csv, and check its SHA-256."""
    pipeline.download(name)


if __name__ == "__main__":
    pipeline.run(main)
