# The manual as a site: `zensical serve`. A broken link fails `zensical build --strict`.
site_name: Croupier
site_dir: target/site
# So that the built site can be opened from disk.
use_directory_urls: false

theme:
  # The site loads nothing from elsewhere.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]

nav:
  - index.md
  - Start:
      - start/tutorial.md
      - start/concepts.md
  - Guides:
      - guides/loader.md
      - guides/data.md
      - guides/fine-tuning.md
      - guides/pretraining.md
      - guides/map.md
      - guides/trainers.md
      - Frameworks:
          - guides/transformers.md
          - guides/lightning.md
          - guides/accelerate.md
          - guides/ray.md
          - guides/torchft.md
  - Operating:
      - operating/masters.md
      - operating/monitoring.md
      - operating/security.md
      - operating/kubernetes.md
      - operating/troubleshooting.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/formats.md
      - reference/storage.md
      - reference/limits.md
      - reference/protocol.md
  - Background:
      - background/guarantees.md
      - background/performance.md
      - background/architecture.md
