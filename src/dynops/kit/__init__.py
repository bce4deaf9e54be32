"""The operator kit: defining, simulating, verifying, profiling and tuning an operator."""
