"""Layer 2: rows of X in any storage, and the sums over them that solvers need."""
