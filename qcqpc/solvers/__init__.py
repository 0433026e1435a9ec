"""The native interior-point method, and the bridge to other solvers."""
