var x[2]
let y = ReLU(x)
