"""The built-in modalities, and what they share."""
