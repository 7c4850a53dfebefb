"""`python -m gdlib` is the `gdlib` command."""

from gdlib.cli import app

app(prog_name="gdlib")
