"""The report stage."""

from gdlib import pipeline


def main() -> None:
    """Put every model's part together as reports/index.html."""
    pipeline.report()


if __name__ == "__main__":
    pipeline.run(main)
