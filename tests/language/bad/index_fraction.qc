var x[3]
minimize x[3 / 2]
