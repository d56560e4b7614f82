# FordA at the scale of Mao & Wilson: the full 1D ResNet and ten attack steps. Meant for a GPU.
# The paper names no optimiser or schedule, so those here are our own.
adapter: timeseries
data:
  # Downloaded on first use, unless data.path gives its folder.
  name: FordA
model:
  name: resnet
  widths: [64, 128, 128]
  stride: 1
method:
  name: fdcr
threat:
  name: linf
  eps: 0.1
train:
  epochs: 50
  batch_size: 64
  weight_decay: 0.05
  eps_warmup: 0.1
  average: 0.99
eval:
  batch_size: auto
  suite: [fast, pgd]
seed: 0
