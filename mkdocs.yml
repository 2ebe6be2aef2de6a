site_name: tfcore
site_description: TensorFlow's datasets, checkpoints, logs and messages, without TensorFlow
site_dir: build/site

nav:
  - index.md
  - Guide:
      - guide/training.md
      - guide/datasets.md
      - guide/tfds.md
      - guide/parsing.md
      - guide/tables.md
      - guide/record-files.md
      - guide/writing-records.md
      - guide/object-stores.md
      - guide/checkpoints.md
      - guide/saved-models.md
      - guide/logs.md
      - guide/serving.md
      - guide/command.md
      - guide/tensors.md
      - guide/string-lists.md
      - guide/runtime.md
  - Reference:
      - API:
          - reference/api/tfcore.md
          - reference/api/records.md
          - reference/api/tfds.md
          - reference/api/checkpoint.md
          - reference/api/saved_model.md
          - reference/api/events.md
          - reference/api/serving.md
          - reference/api/runtime.md
      - reference/formats.md
      - reference/differences.md
      - reference/limits.md
      - reference/benchmarks.md
      - reference/results.md
      - reference/changelog.md
  - Development:
      - development/architecture.md

theme:
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]

markdown_extensions:
  - tables
  - admonition
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # The docstrings of the extensions exist only at run time.
            force_inspection: true
            docstring_style: google
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_", "!^(DESCRIPTOR|register_exports)$", "^__getitems__$"]
            extensions: [tools/griffe_extension.py]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
            show_symbol_type_heading: true
