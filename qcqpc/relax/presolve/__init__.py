"""Changes that keep the relaxation's value, each with its undo."""
