# CIFAR-10, or a part of it, with a narrow ResNet. Minutes on two cores for 5,000 images.
adapter: image
data:
  # The folder of CIFAR-10's own batch files, or of train/ and test/ with a folder for each class.
  path:
model:
  name: resnet18
  width: 16
  blocks: [1, 1, 1, 1]
method:
  name: fast-at
  presets:
    pgd-at: {steps: 5}
    trades: {steps: 5}
    mart: {steps: 5}
    fdcr: {steps: 5}
threat:
  name: linf
  eps: 8/255
  bounds: [0, 1]
train:
  epochs: 30
  batch_size: 64
  lr: 0.005
  weight_decay: 0.05
  schedule: cyclic
seed: 0
