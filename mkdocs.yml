site_name: recbole-fairness
site_dir: build/site
strict: true
use_directory_urls: false  # so that the pages also open from a folder
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
exclude_docs: |
  /*.py
  __pycache__/
hooks: [docs/site_pages.py]
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_root_full_path: false, show_source: false, heading_level: 3, members_order: source}
extra_css: [site.css]
nav:
  - index.md
  - tutorial.md
  - runs.md
  - data.md
  - production.md
  - privacy.md
  - audit.md
  - methods.md
  - compare.md
  - results.md
  - settings.md
  - python.md
  - api.md
  - architecture.md
  - CHANGELOG.md
