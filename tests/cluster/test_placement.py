from functools import partial

import pytest
from spaces import MODEL, SMALL

from sweeper.run.backends import machines_of
from sweeper.run.ray_runtime import HEAD
from sweeper.run.resources import Machine, Placement
from sweeper.space import space_file


def placement(machines, **changes):
    space = space_file.validate(SMALL | changes, "the test")
    found = Placement(space.resources, space.threads, machines)
    found.problems = partial(found.problems, space)
    return found


def node(alive=True, **resources):
    return {"Alive": alive, "Resources": {"memory": 8e9} | resources}


def test_a_head_alone_plans_for_the_gpus_that_it_can_start():
    launched = {
        "max_workers": 8,
        "head_node_type": "head",
        "available_node_types": {
            "head": {"resources": {"CPU": 0}, "max_workers": 0},
            "gpu": {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 64},
        },
    }
    for there in ([], [node(CPU=8, GPU=1)]):
        found = placement(machines_of([node(**{HEAD: 1}), *there], launched))
        assert not list(found.problems())
        assert {kind: found.room_for(request) for kind, request in found.requests.items()} == {
            **dict.fromkeys(["finetune", "score", "encode", "use", "decoder_probe"], 8),
            "pooled_probe": 32,
        }


def test_a_labs_machines_that_have_not_joined_are_taken_to_be_like_the_others():
    nodes = [node(CPU=2, **{HEAD: 1}), node(CPU=4, GPU=2), node(alive=False)]
    found = placement(machines_of(nodes, {"provider": {"worker_ips": ["a", "b", "c"]}}))
    assert found.room_for(found.requests["finetune"]) == 6


def test_without_gpus_none_is_asked_for_and_a_space_can_override_each_stage():
    assert not placement([Machine(4, 0, 8e9)]).uses_gpus
    own = {"pooled_probe": {"gpus": 0}, "finetune": {"cpus": 4, "memory_gb": 6}}
    requests = placement([Machine(4, 1, 8e9)], resources=own).requests
    assert (requests["pooled_probe"], requests["finetune"]) == ((1, 0, 0), (4, 1, 6e9))


@pytest.mark.parametrize("needs", [{"gpus": 0.5}, {"cpus": 3}, {"memory_gb": 9}])
def test_what_no_single_machine_has_is_refused(needs):
    [problem] = placement([Machine(2, 0, 8e9, count=10)], resources={"encode": needs}).problems()
    assert "resources.encode" in problem


def test_more_data_parallel_workers_than_there_is_room_for_are_refused():
    model = MODEL | {"finetune": {"data_parallel": 3}}
    [problem] = placement([Machine(8, 2, 8e9)], models=[model]).problems()
    assert "on 3 workers, and there is room for 2" in problem
    halves = {"finetune": {"gpus": 0.5}}
    [problem] = placement([Machine(8, 2, 8e9)], models=[model], resources=halves).problems()
    assert "cannot share a GPU" in problem
