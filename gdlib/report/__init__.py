"""The HTML report and the coefficient table. Each module is imported when it is first named."""

__lazy_modules__ = ["gdlib.report"]

from gdlib.report import coefficients, page, section

__all__ = ["coefficients", "page", "section"]
