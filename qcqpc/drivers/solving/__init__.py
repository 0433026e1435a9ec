"""`compile`, `solve` and `support`, and the verdict on exactness."""
