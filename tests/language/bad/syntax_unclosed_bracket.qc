var x[2]
let y = relu(x + [1, 2]
minimize sum(y)
