site_name: toughen
site_description: Audit, harden and prove models against adversarial inputs.
strict: true
# So that the built site opens from its folder, without a server.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  palette: {primary: blue grey, accent: deep orange}
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            extensions: [docs/promised.py]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorials: [tutorials/audit.md, tutorials/harden.md, tutorials/tables.md, tutorials/train.md, tutorials/compare.md]
  - Guides:
      - threat_models.md
      - report.md
      - audit.md
      - harden.md
      - norms.md
      - onnx.md
      - trees.md
      - black_boxes.md
      - training.md
      - proofs.md
      - properties.md
      - words.md
      - tasks.md
      - studies.md
      - migrating.md
  - Data: [files.md, datasets.md, tabular.md, timeseries.md, image.md, audio.md, video.md, text.md]
  - Reference:
      - recipes.md
      - methods.md
      - frequency.md
      - evaluation.md
      - threats.md
      - runs.md
      - python.md
      - api.md
      - processes.md
      - platforms.md
      - limits.md
      - glossary.md
      - bibliography.md
  - Measurements: [results.md, comparisons.md, speed.md]
  - For developers: [extending.md, architecture.md]
