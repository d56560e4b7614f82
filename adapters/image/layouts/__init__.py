"""The layouts that hold all their images in a few files."""
