# ./run docs builds the manual into site/. A broken link or docstring fails the build.
site_name: onlinebayes
strict: true
use_directory_urls: false  # so that the pages open from a folder, with no server
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
hooks:
  - docs/site_hooks.py
exclude_docs: |
  /*.py
  __pycache__/
validation:
  links:
    anchors: warn
    unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            extensions: [docs/docstring_examples.py]
            filters: ["!^_"]
            heading_level: 2
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
