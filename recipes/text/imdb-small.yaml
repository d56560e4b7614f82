# IMDB with a two-layer BERT, on the start of each review. Minutes on two cores.
adapter: text
data:
  # Downloaded on first use, unless data.path gives the folder aclImdb.
  name: stanfordnlp/imdb
  max_length: 64
model:
  name: google/bert_uncased_L-2_H-128_A-2
  dropout: 0
method:
  name: fdcr
  presets:
    fdcr: {steps: 3}
    pgd-at: {steps: 3}
    trades: {steps: 3}
threat:
  # A share of the RMS of each token's embedding.
  name: linf
  eps: 0.05
  relative: true
train:
  epochs: 3
  batch_size: 32
  lr: 3e-4
  weight_decay: 0.01
  clip: 1
  # At its full size from the start, the budget can leave the model constant.
  eps_warmup: 0.5
eval:
  swaps: 3
seed: 0
