# VFAT-WS over λ, μ, N and k, at small scale.
like: vfat-sweeps
recipes:
  ucf101:
    recipe: video/ucf101-small
    data.size: 32
    model.blocks: [1, 1, 1]
    train.passes: 200
seeds: [0]
set:
  # All methods get one optimiser, an EMA and a warm-up of ε, and keep their last weights.
  train.optimizer: muon
  train.average: 0.99
  train.eps_warmup: 0.3
  train.validation: 0
  train.guard: false
  eval.eps: []
