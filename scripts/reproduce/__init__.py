"""The runner behind `make reproduce-tables`, and each route's jobs and tables."""
