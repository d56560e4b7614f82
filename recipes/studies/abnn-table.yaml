# ABNN and its baselines (Lo & Patel, 2024). Needs a GPU.
recipes:
  cifar10: image/cifar10
  ucf101: {recipe: video/ucf101, model: resnext101}
methods: [standard, pgd-at, oudefend, abnn]
baseline: pgd-at
set:
  # The paper has no rollback, averaging or warm-up.
  train.keep: last
  train.guard: false
  train.average: null
  train.eps_warmup: 0
  train.lr_warmup: 0
seeds: [0, 1, 2]
