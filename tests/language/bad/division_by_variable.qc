var x
minimize 1 / x
