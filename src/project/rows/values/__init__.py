"""Values and batches of them: their types, conversion and widening."""
