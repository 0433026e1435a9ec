var x[2]
cut slope(x)
