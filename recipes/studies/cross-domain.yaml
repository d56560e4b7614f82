# Every paper's method beside the baselines and auto, on five modalities. Needs a GPU.
recipes:
  series: timeseries/forda
  video: video/ucf101
  text: text/sst2-bert
  images: image/cifar10
  audio: {recipe: audio/fsdd, model.floor: 0.01}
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
