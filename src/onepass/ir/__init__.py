"""The graph that front ends build and the planner reads: node kinds, operators and index algebra."""
