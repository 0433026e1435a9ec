"""A modelling language and compiler for QCQPs."""
