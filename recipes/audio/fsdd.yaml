# The Free Spoken Digit Dataset, attacked in the waveform. Minutes on two cores.
adapter: audio
data:
  # The folder that holds recordings/.
  path:
  # Its own test split has other takes of the same six speakers.
  same_groups: true
model:
  name: mel-resnet
method:
  name: fast-at
threat:
  # A share of each clip's RMS.
  name: linf
  eps: 0.03
  relative: true
train:
  epochs: 20
  batch_size: 32
  weight_decay: 0.05
  schedule: cyclic
seed: 0
