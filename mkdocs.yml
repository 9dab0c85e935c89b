# Zensical reads this file: `make docs` builds the site, and `.venv/bin/zensical serve` previews it.
site_name: gnn_pl
site_description: Learn a network's wiring from data, and make trained models smaller.
use_directory_urls: false  # The pages then open straight from the disk.
exclude_docs: "*.py\n__pycache__/"

theme:
  font: false  # The default loads fonts from Google.
  features: [navigation.sections, navigation.footer, content.code.copy]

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
