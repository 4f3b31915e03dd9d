# A cluster of your own machines. Each needs SSH, rsync, Python 3.11 or later with venv, and the
# shared folder; the head needs libarchive and tmux too. See docs/cluster.md.

# ---- Change these ---------------------------------------------------------------------------
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11]
auth:
  ssh_user: you
  ssh_private_key: ~/.ssh/cluster # it is copied to the head, so make one for this purpose
setup_commands:
  - bash ~/dialog-sweeper/cluster/setup.sh /shared/store # the same path on every machine
# ---------------------------------------------------------------------------------------------

cluster_name: dialog-sweeper-lab

# Named one by one, so that no results, environments or secrets of the checkout go along.
file_mounts:
  ~/sweep.py: sweep.py
  ~/dialog-sweeper/sweeper: sweeper
  ~/dialog-sweeper/trainables: trainables
  ~/dialog-sweeper/search_spaces: search_spaces
  ~/dialog-sweeper/cluster: cluster
  ~/dialog-sweeper/pyproject.toml: pyproject.toml
  ~/dialog-sweeper/constraints.txt: constraints.txt
  ~/dialog-sweeper/README.md: README.md
  ~/dialog-sweeper/LICENSE: LICENSE
rsync_exclude: [__pycache__]

# `ray stop` ends all of this user's Ray processes on the machine.
head_start_ray_commands:
  - ray stop
  - >- # under the newer autoscaler, the workers of the local provider never join
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --include-dashboard=false
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
