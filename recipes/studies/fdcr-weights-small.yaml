# FDCR over λ and the weighting of frequencies, at small scale.
like: fdcr-weights
recipes:
  forda: timeseries/forda-small
seeds: [0]
