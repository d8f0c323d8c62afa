format: 1

# The generated sample. With no entry, none is made.
samples:
  sample: {seed: 0, scenes: 30, strips: 24, specimens: 48}

# A null, or a key left out, takes the preset's value. docs/parameters.md lists every key.
tasks:
  belt:
    preset: default # a file in pipeline/presets: default, finetune or paper
    data:
      path: data/sample/belt/labels.csv
      targets: [damage]
      group: scene # images of one group never fall in two folds
    image:
      mode: detector # detector: learns from marks. tiles or whole: classifiers, from one label an image
      tile: 256 # this many raw pixels
      side: null # become this many working pixels
      colour: null
    clean: {}
    labels:
      known: # any other class fails validation
        damage: [crack, perfect, tear]
      normal: perfect
      severity: [tear, crack] # worst first
      warn_only: [crack] # every other defect class stops the belt
    split:
      folds: 3
    source: # defects borrowed from another surface
      paths: [data/sample/steel]
      map: {"2": tear, "3": tear, "4": crack}
      drop: ["1"]
    translate:
      method: null
      k: null # the fusion constant
    train:
      epochs: null
      batch: null
      rate: null
      seed: 0
      detector:
        steps: 240 # null suits the number of marks
        narrow: true # the quicker network, for some dozens of marks or more
    decide:
      false_alarms: null # the share of sound images that may alarm; the preset has 0.01
      catch: {} # {tear: 0.95} lowers the threshold for tear until 95% of tears are caught

  metal:
    preset: default
    data:
      path: data/sample/metal/labels.csv
      targets: [metal_type, heating_mode, temperature_c, duration_min, cooling_mode, placing_h, humidity_pct]
      group: specimen
    image:
      mode: whole
      texture: true # any part of an image shows its labels
      side: null
    clean: {}
    labels:
      ordered: [temperature_c, duration_min, placing_h]
    split:
      folds: 3
    source: {}
    translate: {}
    train:
      epochs: null
      batch: null
      rate: null
      seed: 0
    decide: {}
