"""Views of a run.

| View | Module |
|---|---|
| The terminal, while the run goes on | `live` |
| A tree on the terminal | `tree` |
| Plain text with every prompt | `log` |
| Markdown | `markdown` |
| JSON | `data` |
| HTML | `page`, with a module for each of its cards, and the templates in `pages/` |

The views share `entries` (what happened, in order), `problems`, `costs`, `summary` and `formatting`. A page
also shows its run's `surroundings` in the store, and from `continuing`, what takes the run further.
"""
