import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainables.jobs import Finetune, Pretrained
from trainables.store import Store, StoreError

JOB = Finetune(
    base=Pretrained(identity="abc", path="/here"),
    train="examples/a",
    validation="examples/b",
    **{"learning_rate": 1e-4, "dropout": 0.1, "seed": 0, "batch_size": 8},
    **{"max_epochs": 3, "patience": 1, "precision": "fp32"},
)


@pytest.fixture(params=["folder", "remote"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Store(str(tmp_path) if request.param == "folder" else f"memory://{tmp_path.name}").open()


def write(store, key):
    with store.writing(key) as draft:
        (draft.folder / "payload").write_text("12345")
        draft.result["answer"] = 42


def test_an_entry_comes_back(store, tmp_path, monkeypatch):
    write(store, "probe/a")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    other = Store(store.uri)
    assert other.result("probe/a")["answer"] == 42
    assert (other.folder("probe/a") / "payload").read_text() == "12345"
    other.remove("probe")
    assert store.result("probe/a") is None


def test_a_write_that_breaks_off_leaves_no_entry(store):
    with pytest.raises(OSError), store.writing("probe/a") as draft:
        (draft.folder / "payload").write_text("123")
        raise OSError
    assert store.result("probe/a") is None


@pytest.mark.parametrize("name", ["payload", "result.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    store = Store(str(tmp_path))
    write(store, "probe/a")
    (tmp_path / "probe/a" / name).write_text("{")
    with pytest.raises(StoreError, match=f"probe/a/{name} is damaged"):
        store.folder("probe/a")


def test_two_writers_of_one_entry_both_finish(store):
    with store.writing("probe/a") as draft:
        (draft.folder / "payload").write_text("12345")
        write(store, "probe/a")
    assert (store.folder("probe/a") / "payload").read_text() == "12345"


def test_a_later_format_is_refused(store):
    store.put("format", {"version": 2})
    with pytest.raises(StoreError, match="format 2"):
        store.open()


def test_paths_and_defaults_stay_out_of_a_key():
    class Later(Finetune):
        new_setting: int = 7

    assert JOB.but(base=JOB.base.but(path="/there"), resume="finetune/x").key == JOB.key
    same = {name: getattr(JOB, name) for name in Finetune.model_fields}
    assert Later(**same).key == JOB.key != Later(**same, new_setting=8).key
    assert JOB.but(base=JOB.base.but(identity="abd")).key != JOB.key


CHANGES = st.fixed_dictionaries(
    {},
    optional={
        "learning_rate": st.sampled_from([1e-4, 1.0000001e-4]),
        "dropout": st.sampled_from([0, 0.0, 0.1]),
        "seed": st.integers(0, 1),
        "shuffled": st.booleans(),
        "warmup": st.sampled_from([None, 1]),
        "precision": st.sampled_from(["fp32", "bf16"]),
    },
)


@settings(derandomize=True)
@given(CHANGES, CHANGES)
def test_keys_are_equal_exactly_when_settings_are(first, second):
    one, other = JOB.but(**first), JOB.but(**second)
    assert (one.key == other.key) == (one.model_dump() == other.model_dump())
