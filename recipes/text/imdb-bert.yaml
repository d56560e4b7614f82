# IMDB with BERT-base, as in Mao & Wilson. Needs a GPU.
adapter: text
data:
  # Downloaded on first use, unless data.path gives the folder aclImdb.
  name: stanfordnlp/imdb
  max_length: 256
model:
  name: google-bert/bert-base-uncased
method:
  name: fdcr
threat:
  # A share of the RMS of each token's embedding.
  name: linf
  eps: 0.05
  relative: true
train:
  epochs: 3
  batch_size: 16
  lr: 2e-5
  weight_decay: 0.01
  clip: 1
  # At its full size from the start, the budget can leave the model constant.
  eps_warmup: 0.5
eval:
  swaps: 3
  batch_size: auto
seed: 0
