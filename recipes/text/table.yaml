# Your own texts. Set data.path; the columns, epochs and learning rate follow the data and the model.
adapter: text
data:
  path:
  max_length: 256
model:
  # Or lstm, or any other text classifier, by its name on the Hugging Face hub or its folder.
  name: google/bert_uncased_L-2_H-128_A-2
method:
  name: auto
  presets:
    pgd-at: {steps: 3}
threat:
  # Unless eps is set here, it is 0.05 of the RMS of each token's embedding.
  name: linf
train:
  clip: 1
  eps_warmup: 0.5
  # For a pretrained network: the head learns first, and ε stays 0 for a while.
  head_first: auto
  eps_hold: auto
eval:
  batch_size: auto
  swaps: 3
seed: 0
