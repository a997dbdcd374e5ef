"""Put on PYTHONPATH for the processes that evreg starts."""
