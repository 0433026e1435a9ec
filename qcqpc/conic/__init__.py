"""The SDP as data."""
