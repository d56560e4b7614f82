# VFAT and its baselines (Wang et al., 2025), at small scale.
like: vfat-table
recipes:
  ucf101: {recipe: video/ucf101-small, data.size: 32, train.epochs: 12, eval.eps: []}
seeds: [0]
