# The ablations of VFAT-WS, at small scale.
like: vfat-ablations
recipes:
  ucf101: video/ucf101-small
seeds: [0]
