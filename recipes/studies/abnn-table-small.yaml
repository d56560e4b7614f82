# ABNN and its baselines (Lo & Patel, 2024), at small scale.
like: abnn-table
# The presets were chosen on validation data.
recipes:
  cifar10:
    recipe: image/cifar10-small
    data.size: 16
    train.passes: 32
    method.presets.pgd-at.steps: 7
    # At its usual place, the block would cost ten times this narrow network.
    method.presets.oudefend.layers: [late.1]
    method.presets.oudefend.steps: 7
    method.presets.abnn.statistics: sample
  ucf101:
    recipe: video/ucf101-small
    data.size: 32
    model.blocks: [1, 1, 1]
    train.passes: 200
    method.presets.pgd-at.steps: 3
    method.presets.oudefend.steps: 3
    method.presets.abnn.statistics: sample
methods: [standard, pgd-at, oudefend, abnn]
set:
  # All methods get one optimiser, an EMA and a warm-up of ε, and keep their last weights.
  train.optimizer: muon
  train.average: 0.99
  train.eps_warmup: 0.3
  train.validation: 0
  train.guard: false
  eval.eps: []
