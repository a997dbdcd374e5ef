# A working example: `evreg demo` copies it, with suites/, policies/, reports/ and example/.
evidence: git

systems:
  assistant:
    python: example.assistant:answer
    model: {id: keyword-search-1}
    deps: [example/]
    deterministic: true

judges:
  default: # stands in for a model, so that the example needs no key
    python: example.judge:grade
    model: {id: word-overlap-1}
