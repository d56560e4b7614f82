# VFAT-WS over λ, μ, N and k, at small scale.
like: vfat-sweeps
recipes:
  ucf101: video/ucf101-small
seeds: [0]
