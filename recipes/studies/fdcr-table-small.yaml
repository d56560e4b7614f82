# FDCR and its baselines (Mao & Wilson), at small scale.
like: fdcr-table
recipes:
  forda: timeseries/forda-small
  sst2: text/sst2-small
seeds: [0]
