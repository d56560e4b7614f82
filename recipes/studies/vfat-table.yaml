# VFAT and its baselines (Wang et al., 2025). Needs a GPU.
recipes:
  ucf101: video/ucf101
  hmdb51: video/hmdb51
methods: [standard, pgd-at, trades, oudefend, aat, fast-at, atas, fgsm-pgk, vfat-s, vfat-ws]
baseline: fast-at
set:
  # The paper has no rollback, averaging or warm-up.
  train.keep: last
  train.guard: false
  train.average: null
  train.eps_warmup: 0
  train.lr_warmup: 0
seeds: [0, 1, 2, 3, 4]
