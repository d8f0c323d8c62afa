# Fits two CPU cores, and uses a GPU when there is one. docs/parameters.md has the values not set here.

# For masks, polygons and boxes. Its recipe is the default values of train.detector.
detector:
  split: {compare_random: false}

# The others are classifiers: a linear head on statistics of a frozen backbone.
# The first half of a small network, which is quick enough to scan video.
tiles:
  image: {side: 256, colour: false}
  train:
    class_balance: 0.85
    network: {log: false}
    augment: {camera: 0.15, steady: 3}

whole:
  image: {side: 320}
  train:
    copies: 4
    weight_decay: 0.01
    class_balance: 0.3
    network: {backbone: mobilenetv3_large_100.ra_in1k, stride: 32, finest: 4}

# On top of `whole`, when image.texture is true.
texture:
  image: {side: 464}
  train:
    network: {peaks: false, finest: 16}
    augment: {light: 0.1}
