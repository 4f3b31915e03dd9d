"""How much a job computes at once. It imports no torch: the planner estimates memory from it."""

TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 16384}  # in encoding, if there is room for so many
TOKENS_IF_OFFLOADED = 16384  # each batch then has to wait for the weights
SHARE_FOR_WEIGHTS = 0.8  # of a device's free memory; the rest is for a batch
SHARE_FOR_A_BATCH = 0.7  # of what the weights have left; an allocator wastes the rest
LARGE_MODEL = 5 * 10**8  # weights; in a smaller one, autocast keeps a bf16 copy of each
PROBE_WEIGHTS_AT_ONCE = {"cpu": 2**23, "cuda": 2**26}  # of pooled probes that are trained as one
FEATURE_BYTES_HELD = 2**28  # pooled vectors up to this size are converted, and sent to a GPU, once
BYTES_UNMAPPED = 2**25  # a larger array of vectors lies in a temporary file
# Decoder probes are trained as one stack only on a GPU: a CPU is bound by arithmetic, not by calls.
STACKS_DECODERS = {"cpu": False, "cuda": True}
SHARE_OF_A_GPU_FOR_STACKS = 0.5  # the rest is for a batch, which is split if it does not fit
BYTES_PER_STACKED_WEIGHT = 20  # the weight, Adam's two moments, the summed and the latest gradient
RESPONSES_AT_ONCE = 32  # in scoring
LOGITS_AT_ONCE = 2**26


def tokens_within(free: float, bytes_a_token: float, most: int) -> int:
    """How many tokens a batch may have."""
    return int(max(1, min(most, SHARE_FOR_A_BATCH * free / bytes_a_token)))
