"""One script a stage. DVC runs each as `python -m stages.STAGE NAME`."""
