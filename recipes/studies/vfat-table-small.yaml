# VFAT and its baselines (Wang et al., 2025), at small scale.
like: vfat-table
# The presets were chosen on validation data.
recipes:
  ucf101:
    recipe: video/ucf101-small
    data.size: 32
    model.blocks: [1, 1, 1]
    train.passes: 200
    method.presets.pgd-at.steps: 3
    method.presets.trades.steps: 3
    method.presets.trades.beta: 3
    method.presets.fast-at.step_size: 1
    method.presets.vfat-w.weight: 0.5
    method.presets.vfat-s.with_view: true
    method.presets.vfat-ws.weight: 0.8
methods: [standard, pgd-at, trades, fast-at, vfat-w, vfat-s, vfat-ws]
seeds: [0, 1, 2]
set:
  # All methods get one optimiser, an EMA and a warm-up of ε, and keep their last weights.
  train.optimizer: muon
  train.average: 0.99
  train.eps_warmup: 0.3
  train.validation: 0
  train.guard: false
  eval.eps: []
