# UCF-101, or a few of its classes, in small clips with a narrow network. Minutes on two cores.
adapter: video
data:
  path:
  lists: ucfTrainTestlist
  fold: 1
  frames: 8
  size: 40
model:
  name: resnet18
  width: 16
  stem: [3, 5, 5]
method:
  name: vfat-ws
  presets:
    pgd-at: {steps: 5}
    trades: {steps: 5}
    fdcr: {steps: 5}
threat:
  name: linf
  eps: 8/255
  bounds: [0, 1]
train:
  epochs: 40
  batch_size: 16
  lr: 0.002
  weight_decay: 0.05
  schedule: cyclic
  # A few hundred clips leave too few to choose a checkpoint by.
  validation: 0
eval:
  eps: [4/255, 16/255]
  batch_size: 64
seed: 0
