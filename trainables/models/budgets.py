"""How much a job computes at once. It imports no torch: the planner estimates memory from it."""

TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 16384}  # in encoding
PROBE_WEIGHTS_AT_ONCE = {"cpu": 2**23, "cuda": 2**26}  # of pooled probes that are trained as one
FEATURE_BYTES_HELD = 2**28  # pooled vectors up to this size are converted, and sent to a GPU, once
# Decoder probes are trained as one stack only on a GPU: a CPU is bound by arithmetic, not by calls.
STACKS_DECODERS = {"cpu": False, "cuda": True}
SHARE_OF_A_GPU_FOR_STACKS = 0.5  # the rest is for a batch, which is split if it does not fit
BYTES_PER_STACKED_WEIGHT = 20  # the weight, Adam's two moments, the summed and the latest gradient
RESPONSES_AT_ONCE = 32  # in scoring
LOGITS_AT_ONCE = 2**26
