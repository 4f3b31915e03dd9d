"""How much a job computes at once. It imports no torch: the planner estimates memory from it."""

TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 16384}  # in encoding
RESPONSES_AT_ONCE = 32  # in scoring
LOGITS_AT_ONCE = 2**26
