var x[2]
minimize x
