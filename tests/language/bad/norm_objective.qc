var x[2]
minimize norm(x)
