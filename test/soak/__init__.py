"""`make soak`: work under faults, on a sanitized install. docs/soak.md describes it."""
