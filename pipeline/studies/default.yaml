# flawline tune TASK. `space` takes any dotted key of a task, with {choices} or {low, high, log, integer}.
# A key that the task's kind of model does not read is left out.
trials: 20
folds: 3 # a trial is scored on the validation groups of this many folds, and may be pruned after each
space:
  translate.k: {low: 1, high: 10000, log: true} # for a classifier with a source
  train.batch: {choices: [8, 16, 32, 64]}
  train.detector.rate: {low: 0.0002, high: 0.005, log: true}
