var x[2]
x <= [1, inf]
