"""Array files and networks."""
