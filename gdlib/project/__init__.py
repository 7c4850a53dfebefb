"""`gdlib init`: a DVC project around one table."""

lazy from gdlib.project import create

__all__ = ["create"]
