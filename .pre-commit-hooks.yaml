- id: evreg-lint
  name: evreg lint
  description: Check evreg's definitions, and look for leaked held-out cases and personal data.
  entry: evreg lint
  language: python
  pass_filenames: false
  # Held-out text can leak into any file, and deleting a file can break a definition.
  always_run: true
