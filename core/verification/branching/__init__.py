"""Branch and bound (Bunel et al., 2020), on a network's units or on its input."""
