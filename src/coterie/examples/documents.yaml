# A team that answers questions about the documents beside this file, and cites them.
#
#   coterie run documents.yaml "When does the office open?"

agents:
  finder:
    prompt: 'Search the files for the words "{task}". Then copy the best line, with the name of its file.'
    tools:
      # Read-only, and nothing outside this folder can be reached. A larger model can also list and read.
      - files: {folder: ., allow: [search_files]}
    must_call: [search_files]
    max_turns: 3
    settings: &steady {temperature: 0}
  writer:
    prompt: "{input}\n\nFrom that alone, answer this and name the file: {task}"
    output: {properties: {answer: string, file: string}}
    settings: *steady

team:
  pipeline: [finder, writer]
