"""Where a load goes: what is stored there, what was decided, and what is to be done."""
