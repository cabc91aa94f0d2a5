"""One load: observe, decide, read, settle, commit. `engine.py` has the steps in order."""
