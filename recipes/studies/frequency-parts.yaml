# What each frequency part adds to the default of five modalities. Needs a GPU.
recipes:
  series: {recipe: timeseries/folder, train.passes: 300, model.trials: null, train.augment: [gentle]}
  video: {recipe: video/folder, train.passes: 1000}
  text: {recipe: text/table, train.passes: 40, eval.swaps: null}
  images: {recipe: image/folder, train.passes: 300}
  audio: {recipe: audio/folder, train.passes: 200}
methods:
  auto:
  low-band: {method: auto, train.view: low-band}
  tf-aug: {method: auto, train.view: tf-aug}
  stf-aug: {method: auto, train.view: stf-aug}
  3d-cutmixup: {method: auto, train.view: 3d-cutmixup}
  jsd: {method: auto, train.consistency: {name: jsd, view: stf-aug}}
  spectral: {method: auto, train.consistency: {name: spectral, band: [0, 0.25]}}
seeds: [0, 1, 2]
