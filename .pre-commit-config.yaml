# The hooks run the tools of the active environment, so they use the same versions as
# CI and download nothing. Set them up with: pip install ".[lint]" && pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: unsupported
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, markdown]
      - id: mypy
        name: mypy
        entry: mypy
        language: unsupported
        files: ^imbweight/.*\.py$
        pass_filenames: false
minimum_pre_commit_version: "4.4.0"
