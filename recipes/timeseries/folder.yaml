# Your own series. Set data.path; the budget, stride, batch size and epochs follow the data.
adapter: timeseries
data:
  path:
model:
  name: resnet
  widths: [32, 64, 64]
method:
  name: auto
threat:
  # Unless eps is set here, in the data's own units, it is a tenth of each channel's
  # standard deviation.
  name: linf
train:
  eps_warmup: 0.3
seed: 0
