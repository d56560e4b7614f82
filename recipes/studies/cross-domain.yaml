# Every paper's method beside the baselines and auto, on five modalities. Needs a GPU.
recipes:
  # Every method gets the passes that pgd-at takes in the recipe's epochs.
  series: {recipe: timeseries/forda, train.passes: 1100}
  video: {recipe: video/ucf101, train.passes: 880}
  text: {recipe: text/sst2-bert, train.passes: 66}
  images: {recipe: image/cifar10, train.passes: 660}
  audio: {recipe: audio/fsdd, model.floor: 0.01, train.passes: 440}
methods:
  standard:
  pgd-at: {method.steps: 10}
  trades:
  fast-at:
  vfat-ws:
  fdcr:
  auto:
baseline: pgd-at
seeds: [0, 1, 2]
