var x
minimize x +
    x^2
