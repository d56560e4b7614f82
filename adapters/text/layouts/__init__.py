"""The layouts of texts, each in a file of its own."""
