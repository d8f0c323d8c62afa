# The belt paper's Algorithm 1, whole, with networks that are small enough for two CPU cores.
# It needs a source. docs/belt-method.md lists what differs from the paper.
all:
  image: {side: 96, square: true, colour: false}
  split: {holdout: true, compare_random: false} # one 4:1 split, as in the paper
  decide: {false_alarms: null} # the likeliest class wins
  translate:
    method: joint
    guard: false
    gan:
      steps: 1500 # all of the critic's: 30 epochs of 400 images in batches of 8
      crop: null
      generator_steps: 3
      rate: 0.001
      lead: 1
      cycle: 10
      paste: false
      generator: {width: 16, fold: 2, levels: 1, blocks: 2, norm: true, residual: false}
      discriminator: {width: 16, levels: 4}
  train:
    epochs: 30
    epoch_images: [400, 400]
    batch: 8
    optimiser: adamw
    rate: 0.0005
    head_rate: 1
    weight_decay: 0.05
    network: {head: critic, stride: 16}

# This preset is a classifier, so a task with marks is cut into tiles for it.
detector:
  image: {mode: tiles}
