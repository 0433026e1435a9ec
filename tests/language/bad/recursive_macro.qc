macro f(x) { return g(x) }
macro g(x) { return f(x) + 1 }
var x
