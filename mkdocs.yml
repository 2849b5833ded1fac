site_name: gpu_cascade
theme: readthedocs
extra_css: [tables.css]

nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/tracking.md
      - how-to/stopping.md
      - how-to/outbreaks.md
      - how-to/rumors.md
      - how-to/long-runs.md
      - how-to/gpus.md
  - Models:
      - models/streams.md
      - models/outbreaks.md
      - models/rumors.md
      - models/papers.md
  - Reference:
      - reference/streams.md
      - reference/stopping.md
      - reference/rumors.md
      - reference/command-line.md
      - reference/formats.md
      - examples/README.md
  - measurements.md
  - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      use_pygments: false
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
