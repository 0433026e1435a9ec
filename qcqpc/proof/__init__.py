"""The rules that every proved claim rests on, and the certificate that records their use."""
