# An agent that turns a folder of invoices, as PDFs or photos, into a spreadsheet.
#
#   coterie batch invoices.yaml invoices --task "Extract this invoice." --flatten --out invoices.xlsx
#
# Each file becomes a row, and each field a column. Run it again after adding or replacing files, and only
# those are paid for. It needs the `documents` extra, and for .xlsx the `eval` extra.
#
# Any model can read a PDF that has text. For photos and scans, name one that takes pictures, as in
# --model openai:gpt-5.5. A file that the model cannot read fails its own row, and says why.

agents:
  invoices:
    instructions: Copy the fields from the invoice. Do not guess. Give null for a field that it lacks.
    output:
      properties:
        vendor: {type: [string, "null"], description: Who is to be paid.}
        number: {type: [string, "null"], description: The invoice's own number.}
        date: {type: [string, "null"], description: "The date of issue, as YYYY-MM-DD."}
        currency: {type: [string, "null"], description: "A code such as EUR."}
        total: {type: [number, "null"], description: "The amount that is due, with any tax."}
    settings: {temperature: 0}
