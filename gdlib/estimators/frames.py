"""Data frames of libraries other than pandas. Importing this module does not load torch."""

from typing import Any


def convert_to_pandas(X: Any) -> Any:
    """Convert a Polars frame or an Arrow table, keeping names and types. Return other X as is."""
    return X.to_pandas() if hasattr(X, "columns") and hasattr(X, "to_pandas") else X


def has_polars_categories(X: Any) -> bool:
    dtypes = getattr(X, "dtypes", ()) if hasattr(X, "columns") else ()
    return any(type(dtype).__name__ in ("Categorical", "Enum") for dtype in dtypes)
