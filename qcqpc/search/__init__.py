"""The branch-and-bound tree, local search, rounding and attacks."""
