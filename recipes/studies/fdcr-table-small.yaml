# FDCR and its baselines (Mao & Wilson), at small scale.
like: fdcr-table
# The presets were chosen on validation data.
recipes:
  forda:
    recipe: timeseries/forda-small
    model.widths: [16, 32, 32]
    train.passes: 30
    method.presets.pgd-at.steps: 3
    method.presets.trades.steps: 3
    method.presets.trades.beta: 3
    method.presets.vat.weight: 4
    method.presets.fdcr.steps: 3
    method.presets.fdcr.weight: auto
  sst2:
    recipe: text/sst2-small
    train.passes: 20
    # With a shorter warm-up, PGD-AT turns constant.
    train.eps_warmup: 0.5
    eval.limit: 500
    eval.swaps: null
    method.presets.pgd-at.steps: 3
    method.presets.trades.steps: 3
    method.presets.trades.beta: 12
    method.presets.vat.weight: 4
    method.presets.fdcr.steps: 3
    method.presets.fdcr.weight: auto
methods: [standard, pgd-at, trades, vat, fdcr]
set:
  # All methods get one optimiser, an EMA and a warm-up of ε, and keep their last weights.
  train.optimizer: muon
  train.average: 0.99
  train.eps_warmup: 0.3
  train.validation: 0
  train.guard: false
  eval.eps: []
