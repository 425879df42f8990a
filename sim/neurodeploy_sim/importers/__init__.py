"""Networks that other tools wrote. docs/importing.md describes how they are read."""
