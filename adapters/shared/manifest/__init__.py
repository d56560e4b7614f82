"""Makes the manifest of a data set, and decides its targets, groups and splits on it."""
