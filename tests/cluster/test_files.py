"""The cluster files, as far as they can be checked without machines."""

import json
from pathlib import Path

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]


def read(name):
    return prepare_config(YAML(typ="safe").load(ROOT / name))


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-lab.yaml"])
def test_it_fits_rays_schema_and_inherits_none_of_rays_commands(name):
    config = read(name)
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"]
    assert len(config["head_setup_commands"]) == 1
    assert "0.0.0.0" not in json.dumps(config)
    assert "security_group" not in config["provider"]
    assert all((ROOT / path).exists() for path in config["file_mounts"].values())
    assert config["file_mounts"] == read("cluster-lab.yaml")["file_mounts"]  # which `ray up` tries


def test_the_template_makes_the_profiles_that_the_cluster_names():
    made = YAML(typ="safe").load(ROOT / "cluster/aws-access.yaml")["Resources"].values()
    kinds = read("cluster.yaml")["available_node_types"].values()
    assert {each["Properties"].get("InstanceProfileName") for each in made} - {None} == {
        kind["node_config"]["IamInstanceProfile"]["Name"] for kind in kinds
    }
