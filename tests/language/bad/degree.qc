var x[3]
minimize x[0] * x[1] * x[2]
