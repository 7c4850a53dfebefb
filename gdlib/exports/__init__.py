"""A model as code that runs without gdlib. Each module is imported when it is first named."""

lazy from gdlib.exports import formula, python, sql

__all__ = ["formula", "python", "sql"]
