"""From a file as people save it to typed columns, and from those to numbers. No torch."""
