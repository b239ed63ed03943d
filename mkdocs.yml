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
  - Start:
      - index.md
      - tutorial.md
      - glossary.md
  - For a paper:
      - paper.md
      - recbole.md
      - compare.md
      - results.md
      - peers.md
      - data.md
  - For a service:
      - files.md
      - production.md
      - features.md
      - runs.md
  - For signing off:
      - privacy.md
      - audit.md
  - Methods:
      - blind.md
      - methods.md
      - items.md
      - models.md
  - Reference:
      - settings.md
      - python.md
      - api.md
      - performance.md
      - architecture.md
      - CHANGELOG.md
