"""gdlib against its peers. docs/benchmarks.md has the method and the results."""
