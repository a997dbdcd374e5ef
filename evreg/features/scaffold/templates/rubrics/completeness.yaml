version: 1
description: Catches answers that stop short. It is sharper when cases have an `expected` answer.
kind: scale
question: How much of what the request asks for does the answer cover?
scale:
  min: 1
  max: 5
  pass_at: 4
  levels:
    1: None of it.
    2: A small part; the main point is missing.
    3: The main point, but something that was asked for is missing.
    4: Everything that was asked for, though a minor detail is missing.
    5: Everything, so that no follow-up is needed. Extra length earns nothing.
prompt: ../prompts/judge.j2
labels: completeness.labels.jsonl
