"""Conditions on general QCQPs."""
