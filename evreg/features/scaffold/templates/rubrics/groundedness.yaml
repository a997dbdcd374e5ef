version: 1
description: Catches invented facts. It needs a case's context, or passages that the system retrieved.
kind: verdict
question: Does every factual claim in the answer follow from the context or the passages retrieved?
pass: >-
  Each claim is stated in the material given or follows directly from it.
  An answer that makes no factual claim, or says that the material does not tell, passes.
fail: >-
  Some claim is absent from the material or contradicts it, even if it is true in the world.
prompt: ../prompts/judge.j2
labels: groundedness.labels.jsonl
