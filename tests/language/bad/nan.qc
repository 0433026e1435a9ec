param c = sqrt(-1)
var x
minimize c * x
