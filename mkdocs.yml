# The manual as a site: `pip install ".[docs]" && mkdocs build` writes it to site/.
site_name: dnsd
site_description: Sheaf neural networks for PyTorch and PyG

# A broken link, anchor or picture is a warning, and any warning fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

use_directory_urls: false  # so that site/index.html also opens without a server
exclude_docs: /hooks/
hooks:
  - docs/hooks/repository_links.py
watch: [dnsd, README.md]

theme:
  name: material
  font: false  # fonts would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

# Only what plain Markdown viewers also show, with the anchors that they give to headings.
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # it reads the source, and so needs neither torch nor a build
            extensions: [docs/hooks/public_interface.py]
            filters: public
            inherited_members: true
            show_if_no_docstring: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_source: false
            show_root_toc_entry: false
            show_symbol_type_toc: true

nav:
  - Start here: index.md
  - Overview: repository/overview.md
  - Tutorials:
      - tutorials/tables.md
      - tutorials/migrating.md
      - tutorials/new-model.md
  - Training:
      - command-line.md
      - files.md
      - tasks.md
      - typed.md
      - recipes.md
      - sweeps.md
      - monitoring.md
      - inspect.md
  - Models:
      - api.md
      - zoo.md
      - maps.md
      - models.md
      - ops.md
      - migrating.md
  - Hardware:
      - backends.md
      - gpu.md
      - distributed.md
  - Measurements:
      - results.md
      - performance.md
  - Reference:
      - reference/dnsd.md
      - reference/ops.md
      - reference/zoo.md
      - reference/distributed.md
  - Contributing:
      - design.md
