"""The numerical core: losses, penalties, data and solvers. It knows no files, tables or DVC.

Every fit minimises one form, with the intercept left out of the penalty:

    sum_i weight_i * loss(x_i @ w, y_i)  +  alpha * penalty(w)

Letters in shape comments: n rows, q columns with the intercept's, k scores a row (classes or
targets), B problems solved side by side (folds), L penalties.
"""
