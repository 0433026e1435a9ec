"""Derived bounds, and the loop that separates cuts and solves."""
