"""Every patch of dlt, and every name of dlt's that is private or undocumented.

None acts on import: `in_effect.py` has those that change dlt for the whole process.
Check these first when a version range moves. Each names the test that would catch its change.
"""
