"""The ledger and the evidence store."""
