"""What a row must pass: its model, `hash` and `drop`, and the contract."""
