# Trains the backbone too. Slower than `default`, and worth a try with thousands of varied images.
all:
  train:
    epochs: 12
    epoch_images: [320, 8000]
    batch: 32
    optimiser: adamw
    rate: 0.001
    weight_decay: 0.05
    network: {head: mlp, stride: 16}

tiles:
  image: {side: 160}
  train:
    augment: {rotate: 45, zoom: [0.85, 1.3], shift: 0.05, light: 0.4}

whole:
  image: {side: 256}
  train:
    class_balance: 0.5
    augment: {zoom: [0.85, 1.05], shift: 0.02}

# This preset is a classifier, so a task with marks is cut into tiles for it.
detector:
  image: {mode: tiles}
