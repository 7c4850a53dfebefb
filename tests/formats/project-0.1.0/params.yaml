# Change a value and run `dvc repro`, or try one with `dvc exp run -S KEY=VALUE`.

memory: auto                    # such as 2GB; larger tables stream from disk

datasets:
  table:
    path: data/table.csv
    target: churn
    task: classification        # classification or regression
    positive: "yes"             # the class that `probability` is of
    relabel: {}                 # target labels to read as others: {old: new}
    weight: null                # a column that says how many times each row counts
    class_weight: null          # or balanced
    drop: []                    # columns to leave out
    missing: []                 # further marks for missing values, such as -200
    standardize: true           # scale numbers by the training rows' mean and deviation
    min_count: 3                # rarer levels are pooled
    split: auto                 # random, stratified, group or time; auto follows the target, `group` and `time`
    group: null                 # a column whose rows stay on one side of every split
    time: null                  # a column to split by: the latest rows are the test rows
    test_size: 0.2              # a share, or a number of rows; 0 trains on every row
    test_path: null             # a file to test on instead
    folds: 5                    # for a lambda that is a list or auto
    seed: 0
    separator: null             # these five are found from the file unless they are set
    decimal: null
    day_first: null
    encoding: null
    sheet: null
    columns:                    # number, category, date, drop or auto; naming a type forces a column in
      customer: {type: drop, reason: "unique id"}
      spend: number
      age: number               # missing values filled, with an indicator
      joined: date
      city: category            # 3 levels
      member: category          # 2 levels

models:
  baseline:
    dataset: table
    family: logistic
    lambda: auto                # a number, a list to cross-validate, or auto
    select: best                # or one_se: the strongest lambda within a standard error of the best
    cv: folds                   # or loo: exact leave-one-out, for ridge
    intercept: true
    threshold: 0.5              # for two classes: a probability, or f1 or balanced_accuracy to tune it
    solver: auto                # auto is the exact optimum; sgd uses the keys from `epochs` on
    device: auto                # the GPU if there is one; or cpu, or cuda
    workers: 1                  # processes that share the rows
    epochs: auto
    learning_rate: auto
    batch_size: 100
    gradient: manual
    optimizer: sgd
    shuffle: true
    start: zeros
    average: true
    seed: 0
