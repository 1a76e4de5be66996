# A researcher who answers from web pages, with quotes that are checked against the pages that it read.
#
#   coterie run researcher.yaml "What is new in https://docs.python.org/3/whatsnew/ ?"
#
# It needs the `webpages` extra, and a model that is good at tools. As it is, it follows links from the
# addresses in your question. To let it search, write this for its tool, and set TAVILY_API_KEY:
#
#   - web_pages: {search: tavily}

agents:
  researcher:
    instructions: >-
      Answer from web pages that you have fetched, and not from memory. Cite each page by its address, with a
      sentence that you copy from it exactly. If the pages do not settle the question, say so.
    tools:
      - web_pages
    must_call: [fetch_page]
    max_turns: 20
    # A quote must stand in a page that this run has fetched, or the answer is asked for again.
    output:
      properties:
        sources: {type: array, items: citation, minItems: 1}
        answer: string

team: researcher
