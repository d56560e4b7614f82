# FordA with a narrow, strided ResNet. A few minutes on two cores.
adapter: timeseries
data:
  # Downloaded on first use, unless data.path gives its folder.
  name: FordA
model:
  name: resnet
  widths: [32, 64, 64]
  stride: 2
method:
  name: fast-at
  presets:
    standard: {train: {epochs: 12}}
    pgd-at: {steps: 5, train: {epochs: 15}}
    trades: {steps: 5, train: {epochs: 12}}
    fdcr: {steps: 5, train: {epochs: 12}}
threat:
  name: linf
  eps: 0.1
train:
  epochs: 20
  batch_size: 64
  weight_decay: 0.05
  average: 0.99
seed: 0
