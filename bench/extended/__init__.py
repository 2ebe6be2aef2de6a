"""The `--extended` suite: one row for each code path, on data unlike that of the headline rows.

Each file has tables of operations and of workloads, small and large, and times their product. The
report lists the largest slowdowns. TensorFlow never calls `fsync`, so writers use `fsync=False`.
"""
