"""The vocabulary that every layer shares: specs, prototypes, tilings, devices and errors."""
