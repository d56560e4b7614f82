# The ablations of VFAT-WS, at small scale.
like: vfat-ablations
recipes:
  ucf101: {recipe: video/ucf101-small, data.size: 32, train.epochs: 12, eval.eps: []}
seeds: [0]
