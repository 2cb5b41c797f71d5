"""The soak: real processes and servers under faults. Run it with scripts/soak."""
