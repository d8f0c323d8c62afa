title: Real images only against borrowed defects, with all training groups
classifiers: true
axes:
  method:
    real only: {translate.method: none}
    pasted: {translate.method: pasted}
    translated: {translate.method: translated}
