param W
var x
