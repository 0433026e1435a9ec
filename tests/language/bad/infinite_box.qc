var x[2] in box(0, inf)
