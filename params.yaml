# docs/params.md explains every key. `dvc exp run -S` can set only the keys written out here.

memory: auto                # such as 2GB; larger tables stream from disk. auto is half of the machine's

generate:                   # each writes data/raw/<name>.csv
  classification:
    kind: classification    # scikit-learn's make_classification
    rows: 1000
    features: 2
    informative: 2
    classes: 2
    correlation: 0.0        # between each column and the next
    seed: 15
  line:
    kind: line              # y = slope * x + noise
    rows: 1000
    test_rows: 400          # written after the others
    slope: -0.9
    noise: 0.4
    seed: 0
  customers:
    kind: customers         # for the README's walk-through
    rows: 8000
    seed: 1
  customers_later:
    kind: customers         # and next month's
    rows: 2000
    seed: 2

download:                   # each writes data/raw/<name>.csv
  linreg:                   # Sebastian Raschka's table for STAT 479; rebuilt when offline
    url: https://raw.githubusercontent.com/rasbt/stat479-deep-learning-ss19/master/L05_grad-descent/code/datasets/linreg-data.csv
    sha256: 0fbe7dd9ec06abb772dccfbaf8d7acf8e9e6d9c078ed51e4b02ca6eda001892b

datasets:
  classification:
    path: data/raw/classification.csv
    target: y
    test_size: 0.2          # a share, or a number of rows; 0 trains on every row
    seed: 123               # for the split and the folds
    folds: 5                # for a lambda that is a list or auto
    standardize: true       # with the training rows' mean and deviation
    drop: []                # columns to leave out
  linreg:
    path: data/raw/linreg.csv
    target: y
    test_size: 0.2
    seed: 123
    folds: 5
    standardize: true
    drop: []                # its row numbers are left out without being named
  line:
    path: data/raw/line.csv
    target: y
    split: time             # with no `time` column, the file's last rows are the test rows
    test_size: 400
    folds: 5
    standardize: false
    drop: []

models:
  logistic:                 # summed log loss + lambda / 2 * |w|^2
    dataset: classification
    family: logistic
    lambda: 25.0            # a number, a list to cross-validate, or auto
    solver: sgd             # or auto, for the exact optimum
    epochs: 20
    learning_rate: 0.01     # on a batch's summed loss; or auto
    batch_size: 100
    gradient: manual        # derived by hand; or autograd, or module
    optimizer: sgd          # or adam
    shuffle: true
    start: normal           # weights from N(0, 0.1^2); or zeros
    average: true           # keep the mean of the last quarter of the steps
    intercept: true
    threshold: 0.5          # or f1, or balanced_accuracy, to tune it on the training folds
    seed: 0                 # for the start and the shuffling
    device: auto            # the GPU if there is one; or cpu, or cuda
    workers: 1              # processes that share the rows
  ridge:                    # mean squared error + lambda / 2 * |w|^2
    dataset: linreg
    family: ridge
    lambda: 10.0            # far too strong for this table: compare ridge_tuned
    solver: sgd
    epochs: 40
    learning_rate: 0.05     # on a batch's mean squared error
    batch_size: 100
    gradient: manual
    optimizer: sgd
    shuffle: true
    start: normal
    average: true
    intercept: true
    seed: 0
    device: auto
    workers: 1
  ridge_tuned:
    dataset: linreg
    family: ridge
    lambda: auto            # cross-validated over a grid that comes from the data
    select: best            # or one_se: the strongest lambda within a standard error of the best
    cv: folds               # or loo: exact leave-one-out
    solver: auto
    intercept: true
    device: auto
    workers: 1
  least_squares:            # a line through the origin, with torch's own gradients
    dataset: line
    family: ridge
    lambda: 0.0
    solver: sgd
    epochs: 10
    learning_rate: 0.015
    batch_size: 10
    gradient: autograd
    optimizer: sgd
    shuffle: false
    start: zeros
    average: true
    intercept: false        # so nothing is centred
    seed: 0
    device: auto
    workers: 1
