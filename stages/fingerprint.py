"""The fingerprint stage."""

from gdlib import pipeline

if __name__ == "__main__":
    pipeline.fingerprint()
