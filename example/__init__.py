"""A bicycle shop's support assistant, as something for evreg to measure."""
