# IMDB with a two-layer LSTM, as in Mao & Wilson. Needs a GPU.
adapter: text
data:
  # Downloaded on first use, unless data.path gives the folder aclImdb.
  name: stanfordnlp/imdb
  max_length: 256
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
  epochs: 5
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
