version 2
var x whatever
