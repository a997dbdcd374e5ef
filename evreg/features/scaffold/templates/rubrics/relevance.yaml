version: 1
description: Catches answers to another question. It does not ask whether the answer is right.
kind: verdict
question: Does the answer address what was asked?
pass: >-
  It responds to the request as it was made, or asks for a detail that is needed to do so.
  Whether it is correct or complete makes no difference.
fail: >-
  It answers another question, avoids this one, or is mostly about other things.
prompt: ../prompts/judge.j2
labels: relevance.labels.jsonl
