version: 1
description: For `evreg prefer`, which compares two runs' outputs.
kind: pairwise
question: Which answer does more of what the request asks?
pass: It follows the request more exactly, and what it says is accurate.
fail: It ignores part of the request, does something else, or says something false, however well it reads.
prompt: ../prompts/judge.j2
labels: preference.labels.jsonl
