version: 1
description: Faults that must not come back. The cases are invented, and model-labelled.
owner: support@example.com
system: assistant
cases: cases.jsonl
checks:
  - {name: correct, type: contains, ignore_case: true}
  - {name: owns_up, type: false_success, where: {category: orders}}
