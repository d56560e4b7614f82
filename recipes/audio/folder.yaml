# Your own audio, in class folders or a table. Set data.path; batch size and epochs follow the data.
adapter: audio
data:
  path:
model:
  name: mel-resnet
method:
  name: auto
threat:
  # A share of each clip's RMS.
  name: linf
  eps: 0.03
  relative: true
train:
  weight_decay: 0.05
  schedule: cyclic
  eps_warmup: 0.3
  # For a pretrained network: the head learns first, and ε stays 0 for a while.
  head_first: auto
  eps_hold: auto
eval:
  batch_size: auto
seed: 0
