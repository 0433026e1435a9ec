"""The QCQP as data: forms, rows, structure, cut families and errors."""
