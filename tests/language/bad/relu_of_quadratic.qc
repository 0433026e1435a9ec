var x
let y = relu(x^2 - 1)
