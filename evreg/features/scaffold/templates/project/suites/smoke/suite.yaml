version: 1
system: assistant
cases: cases.jsonl
checks:
  - {name: correct, type: contains} # the answer contains the case's `expected`
