# GunPoint, which ships with sktime. No download, and under a minute on two cores.
adapter: timeseries
data:
  name: GunPoint
model:
  name: resnet
  widths: [16, 32, 32]
  stride: 2
method:
  name: fast-at
threat:
  name: linf
  eps: 0.07
train:
  epochs: 150
  batch_size: 16
  eps_warmup: 0.3
  # Fifty training series leave none to spare.
  validation: 0
seed: 0
