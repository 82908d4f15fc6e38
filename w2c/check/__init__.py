"""`w2c verify`, and the comparisons and statistical tests that every command's checks share."""
