# Each paper's recipe. Wants a GPU. Values marked "ours" are not in the paper.
all:
  split: {compare_random: false}
  decide: {false_alarms: null} # the likeliest class wins
  train:
    epoch_images: null
    head_rate: 1
    decay: false
    smoothing: 0
    class_balance: 0
    group_balance: 0
    network: {stride: 32, frozen: 16, sharpness: 0}

# The belt paper: translator and critic trained together, as in its Algorithm 1.
tiles:
  image: {side: 256, square: true, colour: false}
  translate:
    method: joint
    k: 5
    guard: false
    gan:
      steps: null # as many as the critic takes, on its batches
      crop: null
      generator_steps: 3
      rate: 0.0002
      lead: 1
      decay: false
      cycle: 10
      keep: 0
      paste: false
      augment: false
      generator: {width: 64, fold: 1, kernel: 7, levels: 2, blocks: 7, norm: true, residual: false}
      discriminator: {width: 64, levels: 5, norm: true, sharpen: 0}
  train:
    epochs: 200 # ours
    batch: 8 # ours
    optimiser: adam
    rate: 0.0002 # ours
    weight_decay: 0
    network: {backbone: resnet34.a1_in1k, head: critic, dropout: 0}
    augment: {share: 0}

# The heated-metal paper: one network for each attribute.
whole:
  image: {side: 224, square: true, colour: true}
  train:
    epochs: 20
    batch: 12
    optimiser: sgd
    rate: 0.0001
    weight_decay: 0.0001 # ours
    stop_loss: 0.01 # ours: Algorithm 1's epsilon
    network: {backbone: inception_v4.tf_in1k, pretrained: false, head: linear, dropout: 0.2, separate: true}
    augment: {share: 0.4, turn: false, zoom: [1, 1.25], shift: 0.05, light: 0.2, hue: 0.05}

# This preset is a classifier, so a task with marks is cut into tiles for it.
detector:
  image: {mode: tiles}
