# A team that answers questions about the documents beside this file, and cites them.
#
#   coterie run documents.yaml "How many days of holiday do I get?"

agents:
  finder:
    instructions: Search the files for the words of the question. Then quote the best line, with its file.
    tools:
      - files: .            # read-only, and nothing outside this folder can be reached
    must_call: [search_files]
    settings: &steady {temperature: 0}
  writer:
    instructions: Answer the question from the quoted lines alone, and name the file that they come from.
    output: {properties: {answer: string, file: string}}
    settings: *steady

team:
  pipeline: [finder, writer]
