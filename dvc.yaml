params:
  - params.yaml

stages:
  # DVC cannot see the installed code, a preset's values, or the files that labels point to. This quick
  # step writes them into one file for each task, from which the stages below take `params`.
  stamp:
    cmd: flawline stage stamp
    always_changed: true
    params:
      - tasks
    deps:
      - pipeline/presets
      - edits.jsonl # reaches each task's ingest through `data_files`
    outs:
      - data/processed/stamps

  ingest:
    foreach: ${tasks}
    do:
      cmd: flawline stage ingest ${key}
      params:
        - tasks.${key}.data
        - tasks.${key}.image
        - data/processed/stamps/${key}.json: [code, data, image, data_files, labels.normal, labels.known]
      deps:
        - ${item.data.path}
      outs:
        - data/processed/${key}/inputs.json
        - data/processed/${key}/manifest.parquet
        - data/processed/${key}/dataset.json

  validate:
    foreach: ${tasks}
    do:
      cmd: flawline stage validate ${key}
      params:
        - tasks.${key}.labels
        - data/processed/stamps/${key}.json: [code, labels.known]
      deps:
        - data/processed/${key}/manifest.parquet
        - pipeline/expectations/manifest.yaml
      outs:
        - reports/${key}/validation-manifest.xml: {cache: false}

  clean:
    foreach: ${tasks}
    do:
      cmd: flawline stage clean ${key}
      params:
        - tasks.${key}.clean
        - data/processed/stamps/${key}.json: [code, clean]
      deps:
        - data/processed/${key}/manifest.parquet
        - data/processed/${key}/dataset.json
        - reports/${key}/validation-manifest.xml
      outs:
        - data/processed/${key}/clean.parquet
        - reports/${key}/removed.csv: {cache: false}

  tile:
    foreach: ${tasks}
    do:
      cmd: flawline stage tile ${key}
      params:
        - data/processed/stamps/${key}.json: [code]
      deps:
        - data/processed/${key}/clean.parquet
        - data/processed/${key}/dataset.json
      outs:
        - data/processed/${key}/tiles.parquet
        - reports/${key}/removed-tiles.csv: {cache: false}

  label:
    foreach: ${tasks}
    do:
      cmd: flawline stage label ${key}
      params:
        - tasks.${key}.clean
        - tasks.${key}.labels
        - data/processed/stamps/${key}.json: [code, clean, labels, source, source_files, data.good, data.unlabelled]
      deps:
        - data/processed/${key}/clean.parquet
        - data/processed/${key}/tiles.parquet
        - data/processed/${key}/dataset.json
      outs:
        - data/processed/${key}/labelled_images.parquet
        - data/processed/${key}/labelled_tiles.parquet
        - data/processed/${key}/annotations.parquet
        - data/processed/${key}/heads.json

  split:
    foreach: ${tasks}
    do:
      cmd: flawline stage split ${key}
      params:
        - tasks.${key}.split
        - data/processed/stamps/${key}.json: [code, split, image.mode, weights_files, data.good, data.unlabelled]
      deps:
        - data/processed/${key}/dataset.json
        - data/processed/${key}/labelled_images.parquet
      outs:
        - data/processed/${key}/splits.parquet

  validate_splits:
    foreach: ${tasks}
    do:
      cmd: flawline stage validate_splits ${key}
      params:
        - data/processed/stamps/${key}.json: [code]
      deps:
        - data/processed/${key}/splits.parquet
        - pipeline/expectations/splits.yaml
      outs:
        - reports/${key}/validation-splits.xml: {cache: false}

  translate:
    foreach: ${tasks}
    do:
      cmd: flawline stage translate ${key}
      params:
        - tasks.${key}.source
        - data/processed/stamps/${key}.json: [code, source, source_files, method, translate.gan, train.device, train.stop_loss, validates, split.holdout, weights_files]
      deps:
        - data/processed/${key}/dataset.json
        - data/processed/${key}/labelled_images.parquet
        - data/processed/${key}/labelled_tiles.parquet
        - data/processed/${key}/annotations.parquet
        - data/processed/${key}/heads.json
        - data/processed/${key}/splits.parquet
        - reports/${key}/validation-splits.xml
      outs:
        - data/processed/${key}/translation

  train:
    foreach: ${tasks}
    do:
      cmd: flawline stage train ${key}
      params:
        - tasks.${key}.split
        - tasks.${key}.source
        - tasks.${key}.translate
        - tasks.${key}.train
        - data/processed/stamps/${key}.json: [code, image.mode, split, source, source_files, translate, train, validates, budgeted, weights_files]
      deps:
        - data/processed/${key}/dataset.json
        - data/processed/${key}/labelled_images.parquet
        - data/processed/${key}/labelled_tiles.parquet
        - data/processed/${key}/annotations.parquet
        - data/processed/${key}/heads.json
        - data/processed/${key}/splits.parquet
        - data/processed/${key}/translation
      outs:
        - data/processed/${key}/trained

  evaluate:
    foreach: ${tasks}
    do:
      cmd: flawline stage evaluate ${key}
      params:
        - tasks.${key}.decide
        - data/processed/stamps/${key}.json: [code, decide, tuned, split, image, data, budgeted]
      deps:
        - data/processed/${key}/dataset.json
        - data/processed/${key}/labelled_images.parquet
        - data/processed/${key}/labelled_tiles.parquet
        - data/processed/${key}/annotations.parquet
        - data/processed/${key}/heads.json
        - data/processed/${key}/splits.parquet
        - data/processed/${key}/trained
      outs:
        - data/processed/${key}/evaluation
        - reports/${key}/predictions.csv: {cache: false}
      metrics:
        - reports/${key}/metrics.json: {cache: false}
      plots:
        - reports/${key}/plots/confusion.csv: {cache: false, template: confusion, x: actual, y: predicted}
        - reports/${key}/plots/training.csv: {cache: false, x: epoch, y: loss}

  export:
    foreach: ${tasks}
    do:
      cmd: flawline stage export ${key}
      params:
        - data/processed/stamps/${key}.json: [code, image.mode, train, weights_files]
      deps:
        - data/processed/${key}/trained
        - data/processed/${key}/evaluation
        - data/processed/${key}/splits.parquet
      outs:
        - models/${key}/model.onnx: {persist: true} # a failed export leaves the last good model

  report:
    foreach: ${tasks}
    do:
      cmd: flawline stage report ${key}
      params:
        - data/processed/stamps/${key}.json: [code]
      deps:
        - data/processed/${key}/dataset.json
        - data/processed/${key}/labelled_images.parquet
        - data/processed/${key}/labelled_tiles.parquet
        - data/processed/${key}/annotations.parquet
        - data/processed/${key}/heads.json
        - data/processed/${key}/splits.parquet
        - data/processed/${key}/translation
        - data/processed/${key}/trained
        - data/processed/${key}/evaluation
        - reports/${key}/metrics.json
        - reports/${key}/predictions.csv
        - reports/${key}/plots/training.csv
        - reports/${key}/removed.csv
        - reports/${key}/removed-tiles.csv
        - models/${key}/model.onnx
      outs:
        - reports/${key}/report.html
        - reports/${key}/figures
