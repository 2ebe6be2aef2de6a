# The hooks run the linters at the versions that the `lint` group of pyproject.toml pins.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        types_or: [python, pyi]
        additional_dependencies: [ruff==0.17.9]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        types_or: [python, pyi]
        additional_dependencies: [ruff==0.17.9]
      - id: cython-lint
        name: cython-lint
        entry: cython-lint
        language: python
        files: \.(pyx|pxd|pxi)$
        additional_dependencies: [cython-lint==0.22.1]
