"""The vocabulary that every layer shares: specs, prototypes, operator records and errors."""
