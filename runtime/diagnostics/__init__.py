"""What the runtime tells an operator: logs, counters, stalls and a look at stored data."""
