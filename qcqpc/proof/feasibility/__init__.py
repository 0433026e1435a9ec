"""Proofs that a point, or a matrix of the relaxation, is feasible."""
