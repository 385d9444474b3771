"""Ways to run tile SSA."""
