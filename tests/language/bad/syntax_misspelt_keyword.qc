var x
minimise x
