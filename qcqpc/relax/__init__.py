"""The Shor relaxation, and the changes to it that keep its value."""
