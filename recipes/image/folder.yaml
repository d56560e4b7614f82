# Your own images, in class folders or a table. Set data.path; size and epochs follow the data.
adapter: image
data:
  path:
model:
  # Or a pretrained network, such as timm/resnet18.a1_in1k.
  name: resnet18
  presets:
    resnet18:
      width: 32
      blocks: [1, 1, 1]
      stride: 2
      activation: silu
      train: {lr: 0.01, weight_decay: 0.3, augment: [colour, erase]}
method:
  name: auto
  presets:
    auto: {steps: 2}
threat:
  name: linf
  eps: 8/255
  bounds: [0, 1]
train:
  weight_decay: 0.05
  eps_warmup: 0.2
  # For a pretrained network: the head learns first, and ε stays 0 for a while.
  head_first: auto
  eps_hold: auto
eval:
  batch_size: auto
seed: 0
