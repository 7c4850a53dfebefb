"""Learn the encoding from the training rows, and say what a person should know of them."""

from gdlib.console import log
from gdlib.steps.messages import describe_left_out
from gdlib.steps.notices import notices
from gdlib.tables.store import SplitTable
from gdlib.terms.encoding import Encoding


def standardize(table: SplitTable) -> Encoding:
    encoding = Encoding.learn(table)
    for line in describe_left_out(encoding) + notices(table, encoding):
        log.warning(line)
    return encoding
