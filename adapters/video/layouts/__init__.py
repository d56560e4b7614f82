"""The layouts of well-known data sets of video."""
