# The manual's site. `make docs` builds it with Zensical.
site_name: Coterie
site_description: Teams of LLM agents that stay in budget, never pay twice and never fail silently.
use_directory_urls: false  # so that the pages can also be opened as files
exclude_docs: |
  *.py
  __pycache__/

theme:
  font: false  # the default fonts come from another host
  icon:
    logo: lucide/users
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.sections
    - navigation.tabs
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [style.css]

validation:
  invalid_links: true
  invalid_link_anchors: true

markdown_extensions:
  - admonition
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/griffe_extension.py]
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_attribute_values: false

nav:
  - Start:
      - index.md
      - start/install.md
      - start/tutorial.md
  - Concepts:
      - concepts/members.md
      - concepts/runs.md
      - concepts/team-code.md
      - concepts/glossary.md
  - Guides:
      - guides/index.md
      - Agents:
          - guides/agents.md
          - guides/tools.md
          - guides/answers.md
          - guides/toolsets.md
          - guides/mcp.md
          - guides/memory.md
      - Teams:
          - guides/team-files.md
          - guides/team-functions.md
          - guides/sharing.md
          - guides/remote-agents.md
      - Patterns:
          - Choose a pattern: guides/patterns/choosing.md
          - guides/patterns/pipeline.md
          - guides/patterns/reflect.md
          - guides/patterns/parallel.md
          - guides/patterns/graph.md
          - guides/patterns/dispatch.md
          - guides/patterns/supervisor.md
          - guides/patterns/swarm.md
          - guides/patterns/round-table.md
          - guides/patterns/debate.md
          - guides/patterns/vote.md
          - guides/patterns/cascade.md
      - Models:
          - guides/models.md
          - guides/companies.md
          - guides/own-providers.md
          - guides/embedded-model.md
      - Runs:
          - guides/budgets.md
          - guides/resuming.md
          - guides/deploying.md
          - guides/people.md
          - guides/chat.md
          - guides/streaming.md
      - Applications:
          - guides/application.md
          - guides/web-chat.md
      - Work:
          - guides/workspaces.md
          - guides/web-pages.md
          - guides/skills.md
      - Data:
          - guides/attachments.md
          - guides/documents.md
          - guides/batches.md
          - guides/comparing.md
          - guides/tuning.md
      - Testing:
          - guides/testing.md
          - guides/evaluating.md
          - guides/typing.md
      - Coming from:
          - guides/coming-from/crewai.md
          - guides/coming-from/langgraph.md
          - guides/coming-from/openai-agents.md
  - Operating:
      - operating/stores.md
      - operating/upkeep.md
      - operating/traces.md
      - operating/serving.md
      - operating/cluster.md
      - operating/security.md
      - operating/troubleshooting.md
  - Reference:
      - Python API:
          - reference/python/index.md
          - reference/python/running.md
          - reference/python/runner.md
          - reference/python/agents.md
          - reference/python/toolsets.md
          - reference/python/patterns.md
          - reference/python/context.md
          - reference/python/models.md
          - reference/python/documents.md
          - reference/python/memory.md
          - reference/python/batches.md
          - reference/python/messages.md
          - reference/python/errors.md
          - reference/python/testing.md
      - Runs:
          - reference/events.md
          - reference/errors.md
      - Command line:
          - reference/commands.md
          - reference/scripting.md
          - reference/comparisons.md
      - Files:
          - reference/team-files.md
          - reference/fields.md
          - reference/data-files.md
      - Environment:
          - reference/providers.md
          - reference/replies.md
          - reference/http.md
          - reference/variables.md
          - reference/limits.md
  - Project:
      - architecture.md
      - project/store-format.md
      - project/compatibility.md
      - project/benchmarks.md
