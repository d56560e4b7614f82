# Your own table. Set data.path; the columns' types and ranges and the schedule follow the data.
adapter: tabular
data:
  path:
model:
  name: mlp
method:
  name: auto
  presets:
    # A model soon learns to mislead a short attack on whole numbers.
    pgd-at: {steps: 20}
threat:
  # One eps is a share of each column's range, by default 0.05. A mapping such as
  # {amount: 100, "*": 0} gives each column a budget in its own units.
  name: linf
train:
  eps_warmup: 0.3
seed: 0
