# Where `evreg push` sends outputs. git: refs that any reader of the remote can fetch.
# dvc: the DVC remote. local: nowhere.
evidence: git

systems:
  assistant:
    python: eval_system:answer
    model: {id: starter-1}
    deterministic: true # remove this once a model answers
