"""Times the operations against plain PyTorch, for `fastrec bench` and the scripts in `bench/`.

`workloads/` describes each operation once, for these benchmarks and for the contract tests. A
`cases.Case` is a workload at one shape, `compare` times its contenders, and `report` writes the
result as JSON and as rows of text.
"""
