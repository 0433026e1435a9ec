var x[2]
let y = relu(x)
cut slopes(y)
