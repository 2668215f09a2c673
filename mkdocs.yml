site_name: ttonnx
site_description: Fast reconstruction of top-quark pairs for coffea
strict: true
use_directory_urls: false # so that the site also opens from disk
theme:
  name: mkdocs
  highlightjs: false # it would come from another host
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__
not_in_nav: /repository/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
nav:
  - Choose a model: index.md
  - Use:
      - analysis.md
      - output.md
      - scaling.md
      - training.md
  - Models:
      - models.md
      - results.md
      - speed.md
  - Reference:
      - api.md
      - metrics.md
      - onnx.md
  - Project:
      - repository/CHANGELOG.md
      - architecture.md
      - repository/CONTRIBUTING.md
