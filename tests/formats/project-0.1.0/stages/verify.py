"""The verify stage."""

from gdlib import pipeline


def main(name: str) -> None:
    """Check the model NAME against scikit-learn, and fail if they disagree."""
    pipeline.verify(name)


if __name__ == "__main__":
    pipeline.run(main)
