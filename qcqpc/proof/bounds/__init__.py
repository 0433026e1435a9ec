"""Proved lower bounds and ranges: what the rules of `steps` compute."""
