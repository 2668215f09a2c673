# These are the checks of .ci/run, from the environment that the README makes.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: .venv/bin/ruff check --fix --force-exclude, language: system, types: [python]}
      - {id: format, name: ruff format, entry: .venv/bin/ruff format --force-exclude, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, types: [python], pass_filenames: false}
