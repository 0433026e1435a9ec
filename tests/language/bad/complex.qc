var x
minimize (1 + 2j) * x
