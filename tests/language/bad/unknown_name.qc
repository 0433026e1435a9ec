param weights = [1, 2]
var x[2]
minimize weigths @ x
