# Every paper's method beside the baselines and auto, on five modalities, at small scale.
like: cross-domain
# The presets were chosen on validation data.
recipes:
  series:
    recipe: timeseries/forda-small
    model.widths: [16, 32, 32]
    train.passes: 30
    method.presets.pgd-at.steps: 3
    method.presets.trades.steps: 3
    method.presets.trades.beta: 3
    method.presets.fast-at.step_size: 1.25
    method.presets.vfat-ws.weight: 0.5
    method.presets.fdcr.steps: 3
    method.presets.fdcr.weight: auto
    method.presets.auto.steps: 6
  video:
    recipe: video/ucf101-small
    data.size: 32
    model.blocks: [1, 1, 1]
    train.passes: 200
    method.presets.pgd-at.steps: 3
    method.presets.trades.steps: 3
    method.presets.trades.beta: 3
    method.presets.fast-at.step_size: 1
    method.presets.vfat-ws.weight: 0.8
    method.presets.fdcr.steps: 3
    method.presets.fdcr.weight: auto
    method.presets.auto.steps: 2
  text:
    recipe: text/sst2-small
    train.passes: 20
    # With a shorter warm-up, PGD-AT turns constant.
    train.eps_warmup: 0.5
    eval.limit: 500
    eval.swaps: null
    method.presets.pgd-at.steps: 3
    method.presets.trades.steps: 3
    method.presets.trades.beta: 12
    method.presets.fast-at.step_size: 1.25
    method.presets.vfat-ws.weight: 0.5
    method.presets.fdcr.steps: 3
    method.presets.fdcr.weight: auto
    method.presets.auto.steps: 6
  images:
    recipe: image/cifar10-small
    data.size: 16
    train.passes: 32
    method.presets.pgd-at.steps: 7
    method.presets.trades.steps: 3
    method.presets.trades.beta: 12
    method.presets.fast-at.step_size: 1.25
    method.presets.vfat-ws.weight: 0.8
    method.presets.fdcr.steps: 3
    method.presets.fdcr.weight: auto
    method.presets.auto.steps: 2
  audio:
    recipe: audio/fsdd
    model.widths: [32, 32, 64]
    # Under the default floor, every defence keeps nearly all of these digits.
    model.floor: 0.01
    train.passes: 40
    eval.limit: 150
    method.presets.pgd-at.steps: 3
    method.presets.trades.steps: 3
    method.presets.trades.beta: 12
    method.presets.fast-at.step_size: 1
    method.presets.vfat-ws.weight: 0.8
    method.presets.fdcr.steps: 3
    method.presets.fdcr.weight: 4
    method.presets.auto.steps: 6
methods: [pgd-at, trades, fast-at, vfat-ws, fdcr, auto]
set:
  # All methods get one optimiser, an EMA and a warm-up of ε, and keep their last weights.
  train.optimizer: muon
  train.average: 0.99
  train.eps_warmup: 0.3
  train.validation: 0
  train.guard: false
  eval.eps: []
