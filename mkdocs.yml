# Zensical reads this file: `make docs` builds the site, and `.venv/bin/zensical serve` previews it.
site_name: gnn_pl
site_description: Learn a network's wiring from data, and make trained models smaller.
use_directory_urls: false  # The pages then open straight from the disk.
exclude_docs: "*.py\n__pycache__/"

nav:
  - Home: index.md
  - Start:
      - start/install.md
      - start/your-data.md
  - Tutorials:
      - tutorials/loans.md
      - tutorials/smaller-model.md
      - tutorials/own-module.md
      - tutorials/mending.md
      - tutorials/python.md
      - tutorials/sweeps.md
      - tutorials/hardware.md
      - tutorials/extending.md
  - Explanations:
      - explanations/wire.md
      - explanations/mending.md
      - explanations/bundles.md
      - explanations/additive.md
      - explanations/group-network.md
      - explanations/backbone-skippath.md
      - explanations/results.md
      - explanations/reproduction.md
      - explanations/speed.md
      - architecture.md
      - explanations/design.md
  - Reference:
      - reference/settings.md
      - reference/run-files.md
      - reference/data.md
      - reference/tables.md
      - reference/molecules.md
      - reference/warnings.md
      - reference/predicting.md
      - reference/decisions.md
      - reference/onnx.md
      - reference/estimators.md
      - reference/wiring.md
      - reference/interfaces.md
      - Python API:
          - reference/api/index.md
          - reference/api/wiring.md
          - reference/api/mending.md
          - reference/api/training.md
          - reference/api/models.md
          - reference/api/estimators.md
          - reference/api/searches.md
          - reference/api/networks.md
          - reference/api/methods.md
          - reference/api/data.md
          - reference/api/preprocessing.md
  - Glossary: glossary.md

theme:
  font: false  # The default loads fonts from Google.
  features: [navigation.tabs, navigation.indexes, navigation.footer, content.code.copy]

extra_css: [style.css]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            # Griffe cannot match an entry that describes several arguments. tests/test_api.py checks them.
            docstring_options: {warnings: false}
            docstring_section_style: list
            extensions: [docs/griffe_extension.py]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
