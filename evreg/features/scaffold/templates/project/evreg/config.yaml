# Where `evreg push` sends outputs. git: refs that any reader of the remote can fetch. local: nowhere.
# dvc: the DVC remote. Outputs that the `pii` check flags stay here, unless you set `dvc` or an `evidence_remote`.
evidence: git

systems:
  assistant:
    python: eval_system:answer
    model: {id: starter-1}
    deterministic: true # remove this once a model answers
