"""The layouts that several adapters share, each in a file of its own."""
