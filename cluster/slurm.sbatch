#!/usr/bin/env bash
# From the checkout's root, with the environment active (see docs/slurm.md):
#   sbatch [--nodes N --gpus-per-node G] cluster/slurm.sbatch --space msp
#SBATCH --job-name=dialog-sweeper
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

RAY_TMPDIR=$(mktemp -d "/tmp/ray-$SLURM_JOB_ID-XXXXXX") # short, since sockets lie in it
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_TMPDIR RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_worker_niceness=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

end_ray() {
  # Without --batch or --full, scancel signals only the steps that srun started.
  [ -z "$(jobs -pr)" ] || scancel --quiet --signal=TERM "$SLURM_JOB_ID" || :
  wait || :
  rm -rf "$RAY_TMPDIR"
}
trap end_ray EXIT

# `ray start` with this node's share of the allocation, on ports that the system picks.
ray_node() {
  mkdir -p -m 700 "$RAY_TMPDIR"
  trap 'rm -rf "$RAY_TMPDIR"' EXIT
  trap 'exit 0' TERM
  local cpus=$SLURM_CPUS_ON_NODE gpus=${SLURM_GPUS_ON_NODE:-0}
  local mb=${SLURM_MEM_PER_NODE:-$((cpus * ${SLURM_MEM_PER_CPU:-0} + gpus * ${SLURM_MEM_PER_GPU:-0}))}
  # A tenth of the memory is left to Ray and the sweep. With --mem=0 the whole node is ours.
  ((mb == 0)) || set -- "$@" --memory=$((mb * 2 ** 20 * 9 / 10))
  # No option leaves out these two: the dashboard's process, which asks the cloud metadata
  # addresses even when the dashboard is off, and the server for Ray Client, whose port is fixed.
  python -c 'from ray._private.node import Node
from ray.scripts.scripts import main
Node.start_api_server = Node.start_ray_client_server = lambda *_, **__: None
main()' start --block --num-cpus="$cpus" --num-gpus="$gpus" --object-store-memory=100000000 \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "$@" >/dev/null
}

# on_nodes COUNT WHICH RAY_OPTION...
on_nodes() {
  srun --nodes="$1" --ntasks="$1" "$2" --whole --cpu-bind=none --export=ALL \
    bash -c "$(declare -f ray_node)"'; ray_node "$@"' ray_node "${@:3}" &
}

if ((SLURM_JOB_NUM_NODES == 1)); then
  export RAY_ADDRESS=local
else
  unset RAY_ADDRESS
  on_nodes 1 --nodelist="$SLURMD_NODENAME" --head --port=0 --include-dashboard=false
  until [ -s "$RAY_TMPDIR/ray/ray_current_cluster" ]; do
    kill -0 $! 2>/dev/null || { echo "error: Ray's head did not start." >&2 && exit 1; }
    sleep 1
  done
  RAY_ADDRESS=$(<"$RAY_TMPDIR/ray/ray_current_cluster")
  export RAY_ADDRESS
  on_nodes $((SLURM_JOB_NUM_NODES - 1)) --exclude="$SLURMD_NODENAME" --address="$RAY_ADDRESS"
  # The sweep plans for the nodes that it finds.
  timeout --foreground 600 python -c 'import sys, time, ray
ray.init(logging_level="error")
while len(ray.nodes()) < int(sys.argv[1]): time.sleep(1)' "$SLURM_JOB_NUM_NODES" ||
    { echo "error: Not every node joined Ray at $RAY_ADDRESS." >&2 && exit 1; }
fi

python sweep.py "$@" &
sweep=$! out_of_time=false
trap 'echo "The time limit is near: stopping, to be requeued."; out_of_time=true; kill $sweep || :' USR1
trap : TERM # Slurm sends it to the sweep too, which needs a moment to stop
while kill -0 $sweep 2>/dev/null; do wait $sweep || :; done # a signal cuts a wait short
wait $sweep && status=0 || status=$?
if $out_of_time && ((status != 0)); then
  end_ray
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
