import subprocess
import time

import numpy as np
import pytest
import s3
from hypothesis import given, settings
from hypothesis import strategies as st

from trainables.jobs import Finetune, Pretrained
from trainables.store.entries import Store, StoreError

JOB = Finetune(
    base=Pretrained(identity="abc", path="/here"),
    train="examples/a",
    validation="examples/b",
    **{"learning_rate": 1e-4, "dropout": 0.1, "seed": 0, "batch_size": 8},
    **{"max_epochs": 3, "patience": 1, "precision": "fp32"},
)


@pytest.fixture(scope="module")
def bucket():
    with s3.bucket() as uri:
        yield uri


@pytest.fixture
def remote(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Store(f"{bucket}/{tmp_path.name}").open()


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("remote")
    return Store(str(tmp_path)).open()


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


def test_a_link_reads_its_entry_and_never_changes_it(store, tmp_path, monkeypatch):
    write(store, "probe/old")
    for key in ("probe/a", "probe/b", "probe/c"):
        store.link(key, "probe/old")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    other = Store(store.uri)
    other.remove("probe/b")
    other.put("probe/c", {"answer": 43})
    assert [other.result(f"probe/{name}")["answer"] for name in ("old", "a", "c")] == [42, 42, 43]
    assert (other.folder("probe/a") / "payload").read_text() == "12345"
    other.remove("probe/old")
    assert other.result("probe/a") is None


def test_a_write_that_breaks_off_leaves_no_entry(store):
    with pytest.raises(OSError), store.writing("probe/a") as draft:
        (draft.folder / "payload").write_text("123")
        raise OSError
    assert store.result("probe/a") is None


@pytest.mark.parametrize("name", ["payload", "result.json"])
@pytest.mark.parametrize("content", [b"", b"{", b"12346"])  # the last has the payload's size
def test_a_damaged_file_is_named(store, name, content, tmp_path, monkeypatch):
    write(store, "probe/a")
    store.fs.pipe_file(f"{store.root}/probe/a/{name}", content)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    with pytest.raises(StoreError, match=f"probe/a/{name} is damaged"):
        Store(store.uri).folder("probe/a")


def test_a_machine_fetches_a_file_once_unless_its_copy_is_wrong(remote):
    write(remote, "probe/a")
    copy = remote.folder("probe/a") / "payload"
    copy.write_text("54321")
    assert (Store(remote.uri).folder("probe/a") / "payload").read_text() == "12345"
    remote.fs.rm_file(f"{remote.root}/probe/a/payload")
    assert (Store(remote.uri).folder("probe/a") / "payload").read_text() == "12345"


def test_the_cache_drops_what_was_used_longest_ago_but_nothing_in_use(remote, monkeypatch):
    monkeypatch.setenv("SWEEPER_CACHE_GB", "11e-9")  # two payloads
    store = Store(remote.uri)
    copies = {}
    for key in "abc":
        write(store, key)
        copies[key] = store.folder(key) / "payload"
    assert all(copy.exists() for copy in copies.values())
    store.close()
    for key in "dacb":
        write(store, key) if key == "d" else store.folder(key)
        store.close()
        time.sleep(0.02)  # the tick of a file's clock
    assert [key for key, copy in copies.items() if copy.exists()] == ["b", "c"]
    assert len(list(store.cache.root.glob("*/payload"))) == 2


@pytest.mark.isolated
def test_a_full_disk_is_named_and_leaves_no_entry(tmp_path):
    import torch
    from safetensors.torch import save_file

    from trainables.store import features

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", tmp_path], check=True)
    store = Store(str(tmp_path))
    for fill in (
        lambda folder: (folder / "x").write_bytes(bytes(2**21)),
        lambda folder: save_file({"x": torch.zeros(2**20)}, folder / "x"),
        lambda folder: features.create(folder, 2**10, 2**10, np.dtype(np.float32)).fill(1),
    ):
        full = pytest.raises(StoreError, match=f"The disk of {tmp_path} on .* is full")
        with full, store.writing("probe/a") as draft:
            fill(draft.folder)
        assert store.result("probe/a") is None
    write(store, "probe/a")  # the drafts are gone


def test_two_writers_of_one_entry_both_finish(store):
    with store.writing("probe/a") as draft:
        (draft.folder / "payload").write_text("12345")
        write(store, "probe/a")
    assert (store.folder("probe/a") / "payload").read_text() == "12345"


def test_a_later_format_is_refused(store):
    store.put("format", {"version": 3})
    with pytest.raises(StoreError, match="format 3"):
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
