# Your own table. Set data.path; the columns' types and ranges and the schedule follow the data.
adapter: tabular
data:
  path:
model:
  name: mlp
method:
  name: pgd-at
  presets:
    # Whole numbers make the loss jump, and a model soon learns to mislead a short attack.
    pgd-at: {steps: 20}
    fdcr: {weight: auto}
threat:
  # One eps is a share of each column's range, by default 0.05. A mapping such as
  # {amount: 100, "*": 0} gives each column a budget in its own units.
  name: linf
train:
  eps_warmup: 0.3
seed: 0
