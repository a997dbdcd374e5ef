version: 1
description: Catches rudeness and blame. Put your own house style in `pass` and `fail`.
kind: verdict
question: Is the tone of the answer courteous and suited to the request?
pass: >-
  It is respectful and calm. Being brief, or politely saying no, is fine.
  Whether it is correct makes no difference.
fail: >-
  It is rude, mocking, condescending or accusing, or makes light of something serious.
prompt: ../prompts/judge.j2
labels: tone.labels.jsonl
