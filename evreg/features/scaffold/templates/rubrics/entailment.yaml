version: 1
description: For faithfulness, citation_support and context_precision, which put one claim at a time as `output`.
kind: verdict
question: Does the answer, which is a single claim, follow from the context?
pass: The context states it, or it follows directly from what the context states.
fail: The context contradicts it or does not tell, even if it is true in the world.
prompt: ../prompts/judge.j2
labels: entailment.labels.jsonl
