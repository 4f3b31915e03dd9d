"""Why a job failed, in a line. Its traceback goes to the log."""

import re
import socket

REMEDY = "Lower `batch_size`, set `dtype: bf16` or `probe.decoder_layers`, or give a job more room"
# The messages of torch, NumPy and the system. Ray's wrappers keep only the text of an error.
ON_A_GPU = re.compile(r"CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED")
_IN_MAIN_MEMORY = re.compile(r"MemoryError|[Cc]an(no|')t allocate memory|running low on memory")


def is_out_of_memory(error: BaseException) -> bool:
    text = f"{type(error).__name__}: {error}"
    return bool(ON_A_GPU.search(text) or _IN_MAIN_MEMORY.search(text))


def cause_of(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    if ON_A_GPU.search(text):
        return f"a GPU of {socket.gethostname()} ran out of memory. {REMEDY} with `resources`."
    if _IN_MAIN_MEMORY.search(text):
        return f"{socket.gethostname()} ran out of memory. {REMEDY} with fewer --workers."
    return text.strip().splitlines()[-1] if "Traceback (most" in text else text


def cause_of_loss(trace: str, times: int) -> str:
    """`trace` is what Ray has recorded of a worker that died."""
    if _IN_MAIN_MEMORY.search(trace):
        return (
            f"its machine ran out of memory, and Ray ended its worker {times} times. {REMEDY} with "
            "fewer --workers."
        )
    if found := re.search("CUDA error: .*", trace):
        return f"its GPU failed {times} times ({found[0]}). Try that machine with `doctor`."
    return (
        f"its worker was lost {times} times. The system may have ended it for lack of memory, "
        "which `dmesg` on its machine would show."
    )
