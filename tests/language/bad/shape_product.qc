param W = [[1, 2, 3], [4, 5, 6]]
var x[2]
let y = relu(W @ x)
