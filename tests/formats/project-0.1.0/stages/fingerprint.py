"""The first stage of a project made by `gdlib init`. Here, the folder gdlib/ is a dep instead."""

from gdlib import pipeline

if __name__ == "__main__":
    pipeline.fingerprint()
