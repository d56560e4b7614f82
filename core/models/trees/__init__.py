"""Reads a tree ensemble, and what precedes it, from the library that made it."""
