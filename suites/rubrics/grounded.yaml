version: 1
description: The labels that calibrate this rubric are model-labelled. A real judge needs labels from people.
kind: verdict
question: Does every factual claim follow from the context?
pass: Each claim is stated in the context or follows from it.
fail: Some claim is absent from the context or contradicts it.
labels: grounded.labels.jsonl
