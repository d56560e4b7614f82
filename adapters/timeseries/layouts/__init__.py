"""The layouts of series, each in a file of its own."""
