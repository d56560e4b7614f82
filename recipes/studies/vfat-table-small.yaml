# VFAT and its baselines (Wang et al., 2025), at small scale.
like: vfat-table
recipes:
  ucf101: video/ucf101-small
seeds: [0]
