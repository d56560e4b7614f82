"""The exact search in a tree ensemble."""
