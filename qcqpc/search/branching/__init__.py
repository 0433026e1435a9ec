"""The one tree, with its bounders, branchers and stopping rules."""
