# Your own clips, in class folders or a table. Set data.path; frames and epochs follow the data.
adapter: video
data:
  path:
  frames: auto
  size: auto
  snippet: auto
  # A mirror would turn "swipe left" into "swipe right".
  flip: false
model:
  # Or a pretrained network, for clips or for images, such as timm/resnet18.a1_in1k.
  name: motion-cnn
  presets:
    resnet18:
      width: 16
      stem: [3, 5, 5]
      train: {lr: 0.002, schedule: cyclic}
method:
  name: auto
  presets:
    auto: {steps: 4, label_smoothing: 0.1}
threat:
  name: linf
  eps: 8/255
  bounds: [0, 1]
train:
  weight_decay: 0.1
  eps_warmup: 0.3
  augment: auto
  # For a pretrained network: the head learns first, and ε stays 0 for a while.
  head_first: auto
  eps_hold: auto
eval:
  batch_size: auto
seed: 0
