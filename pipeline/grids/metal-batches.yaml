title: The metal paper's section 4.5, batch sizes
base: {preset: paper}
axes:
  batch:
    batch 8: {train.batch: 8}
    batch 12: {train.batch: 12}
    batch 16: {train.batch: 16}
    batch 24: {train.batch: 24}
    batch 32: {train.batch: 32}
