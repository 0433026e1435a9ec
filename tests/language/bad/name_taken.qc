param x = 1
var x
