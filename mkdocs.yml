# Zensical builds the manual from this file. A new page needs a line in `nav`.
site_name: jaxcount
site_description: Count regression on JAX
theme:
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - Home: index.md
  - Using it:
      - tutorial.md
      - data.md
      - families.md
      - custom-families.md
      - inference.md
      - small-samples.md
      - mixed.md
      - serial.md
      - smooths.md
      - large-factors.md
      - reporting.md
      - saving.md
      - checks.md
      - bootstrap.md
      - estimators.md
      - many.md
      - plots.md
      - jax.md
      - statuses.md
      - other-packages.md
  - Simulation studies:
      - studies.md
      - checkpoints.md
      - distributed.md
  - Reference:
      - limits.md
      - performance.md
      - reliability.md
      - architecture.md
      - api.md
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # Options that are declared in a TypedDict are not in the written signature.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            members_order: source
            separate_signature: true
            heading_level: 3
validation:
  anchors: warn
  omitted_files: warn
