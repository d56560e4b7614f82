# SST-2 with a two-layer LSTM, as in Mao & Wilson.
adapter: text
data:
  # Downloaded on first use, unless data.path gives its folder.
  name: stanfordnlp/sst2
  max_length: 128
model:
  name: lstm
  width: 256
  layers: 2
method:
  name: fdcr
threat:
  # A share of the RMS of each token's embedding.
  name: linf
  eps: 0.05
  relative: true
train:
  epochs: 3
  batch_size: 64
  lr: 0.003
  weight_decay: 0.01
  clip: 1
  # At its full size from the start, the budget can leave the model constant.
  eps_warmup: 0.5
eval:
  batch_size: auto
  swaps: 3
seed: 0
