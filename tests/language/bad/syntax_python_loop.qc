var x[2]
for i in range(2):
    x[i] <= 1
