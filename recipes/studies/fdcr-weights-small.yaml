# FDCR over λ and the weighting of frequencies, at small scale.
like: fdcr-weights
recipes:
  forda:
    recipe: timeseries/forda-small
    model.widths: [16, 32, 32]
    train.passes: 30
seeds: [0]
set:
  # All methods get one optimiser, an EMA and a warm-up of ε, and keep their last weights.
  train.optimizer: muon
  train.average: 0.99
  train.eps_warmup: 0.3
  train.validation: 0
  train.guard: false
  eval.eps: []
