# What each frequency part adds to the default of five modalities, at small scale.
like: frequency-parts
recipes:
  series: {recipe: timeseries/folder, train.passes: 60, model.trials: null, train.augment: [gentle]}
  video: {recipe: video/folder, train.passes: 400}
  text: {recipe: text/sst2-small, train.passes: 12, method.presets.auto.steps: 2, eval.swaps: null}
  images: {recipe: image/folder, data.size: 16, train.passes: 40}
  audio: {recipe: audio/fsdd, model.widths: [32, 32, 64], model.floor: 0.01, train.passes: 40}
set: {train.validation: 0, train.guard: false, eval.eps: [], eval.limit: 200}
seeds: [0, 1]
