"""The parts that several operators' derivatives share."""
