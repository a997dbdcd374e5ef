"""Recording a system's model calls and judges' verdicts, and replaying them when the same request comes again."""
