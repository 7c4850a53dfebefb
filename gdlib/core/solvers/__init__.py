"""Layer 3: functions from an objective to a `Solution`."""
