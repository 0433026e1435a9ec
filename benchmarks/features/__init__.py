"""The time and memory of every feature, at three sizes. Run `python -m benchmarks.features`."""
