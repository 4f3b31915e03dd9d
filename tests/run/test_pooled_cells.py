import inline
import numpy as np
import pytest
import spaces
from inline import collect

import sweeper
from sweeper.errors import BadInput
from sweeper.report.analysis import Analysis
from sweeper.report.plots.controls import by_layer
from sweeper.report.text.wording import pair_name
from sweeper.space import cells, space_file


def selected(**keys):
    return cells.select(space_file.from_mapping(spaces.SMALL | keys), {})


def test_layers_keep_their_pooling():
    chosen = selected(representations=["layers:last", "layer-01:last", "layer-01"]).cells
    assert [c.representation for c in chosen] == ["layer-0:last", "layer-1:last", "layer-1"]


@pytest.mark.parametrize("name", ["states:", "states:first", "states:last:last", "state:last"])
def test_an_unknown_pooling_is_refused(name):
    with pytest.raises(BadInput, match="unknown"):
        selected(representations=[name])


def test_cells_without_meaning_are_left_out_with_a_reason():
    lstm = spaces.MODEL | {"name": "lstm", "scratch": {"architecture": "rnn", "width": 8}}
    found = selected(
        models=[spaces.MODEL, lstm],
        methods=["mlp", "msp"],
        representations=["embeddings:last", "states:words", "combined:last"],
    )
    assert {cell.method for cell in found.cells} == {"mlp"}
    assert [c.representation for c in found.cells if c.model == "lstm"] == ["embeddings:last"]
    assert any("since it reads every token" in line for line in found.left_out)
    assert any(line.startswith("lstm: `:words`") for line in found.left_out)


def test_the_summary_compares_within_a_pooling(checkpoint, tmp_path):
    names = ["embeddings", "states", "embeddings:last", "states:last", "layers:last", "layer-1"]
    file = spaces.space(
        tmp_path,
        corpus=None,
        models=[{"name": "m", "path": str(checkpoint("dialogpt"))}],
        representations=names,
        search={"learning_rate": 1e-2, "dropout": 0.1},
    )
    analysis = Analysis(collect(inline.finish(inline.plan_of(file, tmp_path))))
    assert {tuple(at.representation for at in pair.sides) for pair in analysis.differences} == {
        ("embeddings", "states"),
        ("embeddings:last", "states:last"),
        ("layer-1", "states"),
        *((f"layer-{n}:last", "states:last") for n in range(2)),
        *((f"{name}:last", name) for name in ("embeddings", "states", "layer-1")),
    }
    for rows in analysis.contrasts.values():
        assert len({pair_name(row[0]) for row in rows}) == len(rows)
    [lines] = by_layer(analysis).values()
    assert {name: [spot.x for spot in spots] for name, spots in lines.items()} == {
        "m: mlp on layers:last": [0, 1, 2],
        "m: mlp": [1, 2],
    }


def test_encode_takes_a_pooling(checkpoint):
    folder = checkpoint("dialogpt")
    last = sweeper.encode(folder, [["Hi", "abc"], ["xyc"]], "embeddings:last")
    assert last.shape == (2, 16)
    np.testing.assert_array_equal(*last)
    with pytest.raises(BadInput, match="one representation"):
        sweeper.encode(folder, ["Hi"], "layers:last")
