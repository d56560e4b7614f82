# Your own series. Set data.path; the budget, the augmentations and the schedule follow the data.
adapter: timeseries
data:
  path:
model:
  name: wide-kernel
  presets:
    wide-kernel:
      # Short trials choose between long filters that know their place, and short ones that don't.
      trials:
        - {widths: [32, 48, 64, 64]}
        - {kernel: 9, positions: 192, cosines: 1}
    resnet: {widths: [32, 64, 64]}
method:
  name: auto
  presets:
    auto: {steps: 3, beta: 3, label_smoothing: 0.1}
threat:
  # Unless eps is set here, in the data's own units, it is a tenth of each channel's
  # standard deviation.
  name: linf
train:
  eps_warmup: 0.3
  # Short trials on held-out samples choose them.
  augment: auto
eval:
  batch_size: auto
seed: 0
