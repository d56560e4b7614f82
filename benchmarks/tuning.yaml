# Whether tuning moves the accuracy
recipes:
  forda: {recipe: timeseries/forda-small, eval.eps: []}
methods:
  plain: {method: fast-at, train.tuning: "off"}
  tuned: fast-at
seeds: [0, 1]
