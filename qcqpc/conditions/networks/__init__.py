"""Conditions on ReLU networks."""
