# CIFAR-10 with the pre-activation ResNet-18, as in Wong et al. (2020). Needs a GPU.
adapter: image
data:
  # The folder of CIFAR-10's own batch files, or of train/ and test/ with a folder for each class.
  path:
model:
  name: preact-resnet18
method:
  name: fast-at
  presets:
    # Under SGD at this learning rate, its adaptive layers diverge.
    abnn: {train: {optimizer: adamw, lr: 0.002, weight_decay: 0.05}}
threat:
  name: linf
  eps: 8/255
  bounds: [0, 1]
train:
  epochs: 30
  batch_size: 128
  optimizer: sgd
  lr: 0.2
  momentum: 0.9
  weight_decay: 5e-4
  schedule: cyclic
  validation: 0.02
eval:
  batch_size: auto
seed: 0
