# FDCR over λ and the weighting of frequencies. Needs a GPU.
recipes:
  forda: timeseries/forda
methods:
  pgd-at:
  lambda:
    method: fdcr
    sweep: {method.weight: [0.5, 1, 4, 16]}
  frequencies:
    method: fdcr
    sweep: {method.weighting: [uniform, low-pass, high-pass, band, learned]}
  with-ce: {method: fdcr, method.adversarial_ce: 1}
baseline: pgd-at
set:
  # The paper has no rollback, averaging or warm-up.
  train.keep: last
  train.guard: false
  train.average: null
  train.eps_warmup: 0
  train.lr_warmup: 0
seeds: [0, 1, 2]
