var x
minimize x
maximize x
