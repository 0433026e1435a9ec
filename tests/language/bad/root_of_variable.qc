var x
minimize sqrt(x)
