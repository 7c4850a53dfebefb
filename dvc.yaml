# A stage with `foreach` runs once for every entry in its section of params.yaml.
stages:
  generate:
    foreach: ${generate}
    do:
      cmd: python -m stages.generate ${key}
      deps: [stages/generate.py, gdlib]
      params: ["generate.${key}"]
      outs: ["data/raw/${key}.csv"]

  download:
    foreach: ${download}
    do:
      cmd: python -m stages.download ${key}
      deps: [stages/download.py, gdlib]
      params: ["download.${key}"]
      outs: ["data/raw/${key}.csv"]

  fingerprint:
    desc: Notes which gdlib is installed and what each test_path holds, so that changes are noticed.
    cmd: python -m stages.fingerprint
    always_changed: true
    outs: [data/gdlib.fingerprint]

  split:
    foreach: ${datasets}
    do:
      cmd: python -m stages.split ${key}
      deps: [stages/split.py, gdlib, data/gdlib.fingerprint, "${item.path}"]
      params: ["datasets.${key}", memory]
      outs:
        - data/split/${key}
        # The checksum of test_path, if there is one. When `fingerprint` changes it, split reruns.
        # `persist` stops DVC from restoring the old contents instead of running the stage.
        - data/split/${key}.test-file: {persist: true}

  standardize:
    foreach: ${datasets}
    do:
      cmd: python -m stages.standardize ${key}
      deps: [stages/standardize.py, gdlib, "data/split/${key}"]
      outs: ["data/encoding/${key}.json"]

  train:
    foreach: ${models}
    do:
      cmd: python -m stages.train ${key}
      deps:
        - stages/train.py
        - gdlib
        - data/split/${item.dataset}
        - data/encoding/${item.dataset}.json
      params: ["models.${key}", memory]
      outs:
        - models/${key}.json
        - data/training/${key}.json
        - plots/loss/${key}.json
        - plots/validation/${key}.json
        - plots/path/${key}.json
      metrics:
        - metrics/train/${key}.json: {cache: false}

  evaluate:
    foreach: ${models}
    do:
      cmd: python -m stages.evaluate ${key}
      deps:
        - stages/evaluate.py
        - gdlib
        - data/split/${item.dataset}
        - data/training/${key}.json
        - models/${key}.json
      params: ["models.${key}.dataset"]
      outs:
        - plots/roc/${key}.json
        - plots/precision_recall/${key}.json
        - plots/confusion/${key}.json
      metrics:
        - metrics/evaluate/${key}.json: {cache: false}

  verify:
    foreach: ${models}
    do:
      cmd: python -m stages.verify ${key}
      deps:
        - stages/verify.py
        - gdlib
        - data/split/${item.dataset}
        - data/training/${key}.json
        - models/${key}.json
      params: ["models.${key}"]
      outs: ["reports/${key}-verify.txt"]
      metrics:
        - metrics/verify/${key}.json: {cache: false}

  explain:
    foreach: ${models}
    do:
      cmd: python -m stages.explain ${key}
      deps:
        - stages/explain.py
        - gdlib
        - data/split/${item.dataset}
        - data/training/${key}.json
        - models/${key}.json
        - metrics/evaluate/${key}.json
        - metrics/verify/${key}.json
      params: ["models.${key}.dataset"]
      outs:
        - data/report/${key}.json
        - reports/${key}-coefficients.csv

  report:
    cmd: python -m stages.report
    deps: [stages/report.py, gdlib, data/report]
    params: [models]
    outs: [reports/index.html]

plots:
  - plots/loss: {x: step, y: objective, x_label: epoch or iteration}
  - plots/validation: {x: log10_lambda, y: score, y_label: cross-validated loss}
  - plots/path: {x: log10_lambda, y: weight, template: plots/templates/path.json}
  - plots/roc: {x: false_positive_rate, y: true_positive_rate}
  - plots/precision_recall: {x: recall, y: precision}
  - plots/confusion: {x: predicted, y: actual, template: plots/templates/confusion.json}
