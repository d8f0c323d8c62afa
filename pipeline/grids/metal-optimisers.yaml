title: The metal paper's section 4.4, optimisers
base: {preset: paper}
axes:
  optimiser:
    SGD: {train.optimiser: sgd}
    Adam: {train.optimiser: adam}
    Adagrad: {train.optimiser: adagrad}
