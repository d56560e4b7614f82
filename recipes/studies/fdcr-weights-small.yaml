# FDCR over λ and the weighting of frequencies, at small scale.
like: fdcr-weights
recipes:
  forda: {recipe: timeseries/forda-small, model.widths: [16, 32, 32], train.epochs: 6, eval.eps: []}
seeds: [0]
