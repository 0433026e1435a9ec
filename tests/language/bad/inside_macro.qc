macro layer(W, x) {
    return relu(W @ x)
}
var x[3]
let y = layer(eye(2), x)
