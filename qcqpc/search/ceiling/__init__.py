"""Looking for a matrix that is provably feasible for the relaxation."""
