version: 1
description: Everyday questions. The cases and their answers are model-labelled.
owner: support@example.com
system: assistant
cases: cases.jsonl
checks:
  - {name: correct, type: contains, ignore_case: true}
  - {name: page_found, type: recall, k: 3}
  - {name: citation_recall, type: citation_recall, where: {tags: help}}
  - {name: right_tools, type: tool_calls, match: exact}
  - {name: grounded, type: judge, rubric: ../rubrics/grounded.yaml, where: {tags: help}}
