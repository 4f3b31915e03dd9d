"""One dialog training on several of Ray's workers. Ray Train starts and connects them."""

import os
import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

import ray
from ray import train
from ray.train.torch import TorchConfig, TorchTrainer, config


def run(
    work: Callable[[], None],
    workers: int,
    each: Mapping[str, float],
    *,
    retries: int,
    minutes_to_gather: int,
) -> None:
    """Call `work` on all workers, and again if one is lost. `each` is one worker's resources."""
    is_local = ip_address(ray.util.get_node_ip_address()).is_loopback
    with tempfile.TemporaryDirectory() as scratch:
        TorchTrainer(
            work,
            torch_config=_LocalConfig(folder=scratch) if is_local else None,
            scaling_config=train.ScalingConfig(
                num_workers=workers,
                use_gpu=each["GPU"] > 0,
                resources_per_worker={name: amount for name, amount in each.items() if amount},
            ),
            run_config=train.RunConfig(
                storage_path=scratch,
                failure_config=train.FailureConfig(
                    max_failures=retries, controller_failure_limit=minutes_to_gather
                ),
            ),
        ).fit()


@dataclass
class _LocalConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _LocalBackend


class _LocalBackend(config._TorchBackend):
    """The processes meet through a file, since torch's own rendezvous listens on all interfaces."""

    def on_start(self, group: Any, settings: _LocalConfig) -> None:
        kind = "nccl" if group.get_resources_per_worker().get("GPU") else "gloo"
        file = f"file://{settings.folder}/{uuid.uuid4().hex}"
        group.execute(_join, kind, file)


def _join(kind: str, file: str) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    config._set_torch_distributed_env_vars()
    config._setup_torch_process_group(
        kind, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), file
    )
