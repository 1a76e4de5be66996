# A team that answers questions about the documents beside this file, with a quote that is checked.
#
#   coterie run documents.yaml "YOUR QUESTION"
#
# It reads text files, and with the `documents` extra also PDFs and Word and PowerPoint files.

agents:
  finder:
    prompt: 'Search the files for the words "{task}". Then copy the best line, with the name of its file.'
    tools:
      # The agent cannot write, or reach anything outside this folder. With a larger model, also allow
      # list_files and read_file.
      - files: {folder: ., allow: [search_files]}
    must_call: [search_files]
    max_turns: 3
    settings: &steady {temperature: 0}
  writer:
    prompt: "{input}\n\nFrom that alone, answer this and name the file: {task}"
    # A citation's quote must stand in its file, or the answer is asked for again.
    output: {properties: {source: citation, answer: string}}
    settings: *steady

team:
  pipeline: [finder, writer]
