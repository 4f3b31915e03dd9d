"""Running a plan: in this process, or on Ray Tune on this machine or a cluster."""
