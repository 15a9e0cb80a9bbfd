site_name: cl-orl
site_description: A benchmark harness for continual offline reinforcement learning
site_dir: build/site
use_directory_urls: false  # So that the site also opens from a folder, without a server.

theme:
  name: readthedocs
  highlightjs: false  # It would come from a CDN. Pygments colours the code as the site is built.
  navigation_depth: 3
  sticky_navigation: false
extra_css: [site.css, pygments.css]

nav:
  - Start:
      - Home: index.md
      - Tutorial: tutorial.md
      - Glossary: glossary.md
  - Running:
      - One run: running.md
      - Sweeps: sweeps.md
      - Tuning: tuning.md
      - Online steps: online.md
      - Trained policies: policies.md
  - Data:
      - Datasets: datasets.md
      - Logged data: logs.md
      - Meta-World: metaworld.md
  - Methods:
      - Learners: learners.md
      - Dynamics models: dynamics.md
      - Generative policies: generative.md
      - Sequence models: sequence-models.md
      - Strategies: strategies.md
      - Strategies that grow: growing.md
      - Selectors: selectors.md
      - Writing your own: writing.md
  - Results:
      - Metrics: metrics.md
      - Reports: reports.md
      - Figures: figures.md
      - Leaderboard: results.md
      - Scores of the defaults: defaults.md
      - Speed and memory: performance.md
  - Reference:
      - Python API: api.md
      - File formats: formats.md
      - Coming from OER: oer.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [scripts/site_files.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_labels: false
            separate_signature: true
            show_signature_annotations: true
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            filters: ["!^_"]
