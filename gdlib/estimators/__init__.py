"""scikit-learn's linear estimators over gdlib's core. docs/estimators.md lists the differences."""
