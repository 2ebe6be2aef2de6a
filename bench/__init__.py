"""tfcore's benchmarks: `python -m pytest bench`. `--help` lists the options under "tfcore".

Each test is one row of the report. `harness` verifies and times it, `workloads` provides its data,
`baselines` the implementations that it is compared with, and `targets` the ratios that it must
reach. `report` and `chart` format the results. `--extended` runs the rows in `extended` instead.
"""
