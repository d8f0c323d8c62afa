title: Ways to borrow defects, with a quarter of each fold's training groups
scarce: 4
seeds: [0, 1, 2]
classifiers: true
axes:
  method: # gains are measured against the first cell
    real only: {translate.method: none}
    real blended with real: {translate.method: blend-real}
    blended with the source: {translate.method: blend-source}
    blended with pasted: {translate.method: pasted}
    MCC-CycleGAN fusion: {translate.method: translated}
    pasted on sound tiles: {translate.method: pasted, translate.blend: false}
    translated on sound tiles: {translate.method: translated, translate.blend: false}
