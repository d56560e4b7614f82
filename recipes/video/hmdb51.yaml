# HMDB-51 at the scale of Wang et al. (2025). Needs a GPU. Also model=preact-resnet18 or model=swin-t.
adapter: video
data:
  # The folder that holds hmdb51_org and testTrainMulti_7030_splits.
  path:
  lists: testTrainMulti_7030_splits
  fold: 1
  frames: 16
  size: 112
model:
  name: resnet18
  presets:
    preact-resnet18: {train: {lr: 0.09}}
    swin-t: {train: {lr: 0.09}}
method:
  name: vfat-ws
threat:
  name: linf
  eps: 8/255
  bounds: [0, 1]
train:
  epochs: 40
  batch_size: 60
  optimizer: sgd
  lr: 0.2
  momentum: 0.9
  weight_decay: 5e-4
  schedule: cyclic
  # The paper trains on all training clips, and keeps the last weights.
  validation: 0
eval:
  # The paper reports AutoAttack at these budgets; eval.suite=auto runs it, at far greater cost.
  eps: [10/255, 12/255, 14/255, 16/255]
  batch_size: auto
seed: 0
