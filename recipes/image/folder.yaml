# Your own images, in class folders or a table. Set data.path; size and epochs follow the data.
adapter: image
data:
  path:
model:
  # Or a pretrained network, such as timm/resnet18.a1_in1k.
  name: resnet18
  width: 16
  blocks: [1, 1, 1, 1]
method:
  name: auto
threat:
  name: linf
  eps: 8/255
  bounds: [0, 1]
train:
  weight_decay: 0.05
  schedule: cyclic
  eps_warmup: 0.3
seed: 0
