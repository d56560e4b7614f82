# FordA with the default defence and a very narrow ResNet. It trains in about a minute.
adapter: timeseries
data:
  # Downloaded on first use, unless data.path gives its folder.
  name: FordA
model:
  name: resnet
  widths: [16, 32, 32]
  stride: 2
method:
  name: auto
threat:
  name: linf
  eps: 0.1
train:
  epochs: 8
  batch_size: 64
  weight_decay: 0.05
seed: 0
