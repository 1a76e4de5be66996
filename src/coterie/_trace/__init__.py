"""Views of a run, each made from its events alone.

| View | Module |
|---|---|
| The terminal, while the run goes on | `live` |
| A tree on the terminal | `tree` |
| Plain text with every prompt | `log` |
| Markdown | `markdown` |
| JSON | `data` |
| HTML | `page`, with `timeline`, `panels` and the templates in `pages/` |

The views share `entries` (what happened, in order), `summary` (totals, and what went wrong), `formatting` and
`paths`.
"""
