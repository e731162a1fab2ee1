"""`extract`: one node as a script that runs on stock TVM."""

SCRIPT = "run.py"
