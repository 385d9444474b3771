"""The state of one trace: its memories, when they are evaluated, and the tape from which it is replayed."""
