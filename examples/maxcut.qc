# Max-Cut: split a graph's nodes in two, so that the edges between the sides weigh the most.
# The relaxation is that of Goemans and Williamson. For the Petersen graph it gives 12.5, and the
# best cut has 12 edges. Add `cut metric(side)` for the triangle inequalities.
#
# For a graph in the format of Gset or Biq Mac:  --set 'file="G11.txt"'
param file = "data/petersen.txt"
param W = graph(file)

var side[len(W)] in {-1, 1}

# An edge counts when (1 - side[i] * side[j]) / 2 is 1, and W holds each edge twice.
maximize (sum(W) - side @ W @ side) / 4
