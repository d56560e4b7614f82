"""Properties of a network over boxes of inputs, as the verification competition has them."""
