# VFAT-WS over λ, μ, N and k, at small scale.
like: vfat-sweeps
recipes:
  ucf101: {recipe: video/ucf101-small, data.size: 32, train.epochs: 12, eval.eps: []}
seeds: [0]
