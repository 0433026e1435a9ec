var x in {0, 2}
