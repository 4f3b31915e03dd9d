# A cluster on AWS: a small head, and spot GPU workers that scale from zero and back.
# docs/cluster.md has the one-time step that makes the bucket and the two roles.

# ---- Change these ---------------------------------------------------------------------------
provider:
  type: aws
  region: us-east-1 # that of your bucket, where you have a quota for spot G instances
  cache_stopped_nodes: false # `ray down` ends the head too, so that its disk costs nothing
setup_commands:
  - bash ~/dialog-sweeper/cluster/setup.sh s3://YOUR-BUCKET/store
max_workers: 8 # the most GPUs that you pay for at once
# ---------------------------------------------------------------------------------------------

cluster_name: dialog-sweeper
upscaling_speed: 8
idle_timeout_minutes: 5
auth: {ssh_user: ubuntu}

# Ray's own security group admits SSH, and traffic between the nodes. Nothing is added to it.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it plans and reports, and takes no jobs
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: dialog-sweeper-head}
      # Ubuntu 24.04 with NVIDIA's driver, in any region.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    resources: {} # Ray fills them in from the instance type
    node_config:
      InstanceType: g5.2xlarge # one A10G with 24 GB, which computes in bf16
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: dialog-sweeper-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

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

initialization_commands:
  - cloud-init status --wait || true # it holds apt's lock for the first minutes
  - sudo apt-get update --quiet
  - sudo apt-get -o DPkg::Lock::Timeout=600 install --yes python3-venv libarchive13t64 tmux
# Where these are left out, Ray installs its nightly build and opens its dashboard to the network.
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --include-dashboard=false
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
