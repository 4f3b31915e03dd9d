"""Each reader on small files of our own text, written in its publisher's format."""

import io
import json
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from trainables.data.builtin.catalogue import CORPORA, TASKS, is_partial
from trainables.data.builtin.glove import VECTORS, read_vectors
from trainables.data.labels import label_words
from trainables.data.records import DataError, Example, dialog_of
from trainables.data.splits import complete

DATASETS = TASKS | CORPORA
PUBLISHED = [name for name, dataset in DATASETS.items() if not dataset.synthetic]


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(content))
    return path


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return buffer.getvalue()


def everything(splits):
    return [example for examples in splits.values() for example in examples]


def test_trec_is_latin_1_with_coarse_labels(tmp_path):
    write(tmp_path / "trec/train_5500.label", b"LOC:city Where is Gar\xf0ur ?\n")
    write(tmp_path / "trec/TREC_10.label", "NUM:date When is tea : now ?\n\n")
    assert TASKS["trec"].read(tmp_path) == {
        "train": [Example(dialog_of(["Where is Garður ?"]), "location")],
        "test": [Example(dialog_of(["When is tea : now ?"]), "number")],
    }


@pytest.mark.parametrize("as_array", [True, False])
def test_dnli_turns_only_the_second_sentence_to_the_second_person(tmp_path, as_array):
    pairs = [
        {"sentence1": "i am a miner .", "sentence2": "i was in my mind .", "label": label}
        for label in ("positive", "neutral", "negative")
    ]
    text = json.dumps(pairs) if as_array else "\n".join(map(json.dumps, pairs))
    for file in TASKS["dnli"].files:
        write(tmp_path / file.path, text)
    assert TASKS["dnli"].read(tmp_path)["validation"] == [
        Example(dialog_of(["i am a miner .", "you were in your mind ."]), label)
        for label in ("entailment", "neutral", "contradiction")
    ]


def test_multiwoz_takes_a_user_turn_with_exactly_one_act(tmp_path):
    def dialog(town):
        log = [
            {"text": "Bed\tand\nboard", "dialog_act": {"Hotel-Inform": [], "Taxi-Inform": []}},
            {"text": "Where?", "dialog_act": {"Hotel-Request": []}},
            {"text": town, "dialog_act": {"Hotel-Inform": []}, "metadata": {}},
            {"text": "Done.", "dialog_act": {"general-bye": []}},
            {"text": "Hm.", "dialog_act": {}},
        ]
        return {"log": log}

    dialogs = {"A.json": dialog("Ely"), "B.json": dialog("Diss"), "C.json": dialog("Hull")}
    dialogs["D.json"] = {"log": [{"text": "Nobody annotated this."}]}
    members = {
        "MultiWOZ_2.1/data.json": json.dumps(dialogs),
        "MultiWOZ_2.1/valListFile.txt": "A.json\r\nD.json\r\n",
        "MultiWOZ_2.1/testListFile.txt": "B.json\n",
    }
    write(tmp_path / "multiwoz/MultiWOZ_2.1.zip", zipped(members))
    assert TASKS["multiwoz"].read(tmp_path) == {
        split: [Example(dialog_of(["Bed and board", "Where?", town]), "Hotel-Inform")]
        for split, town in {"train": "Hull", "validation": "Ely", "test": "Diss"}.items()
    }


def test_sgd_labels_a_drawn_user_turn_by_its_first_frame(tmp_path):
    def user(text, *intents):
        frames = [{"state": {"active_intent": intent}} for intent in intents]
        return {"speaker": "USER", "utterance": text, "frames": frames}

    system = {"speaker": "SYSTEM", "utterance": "Yes?", "frames": [{}]}
    turns = [user("Hi", "NONE"), system, user("A bus", "FindBus", "BuyTicket"), system]
    for file in TASKS["sgd"].files:  # ids start again in each part
        dialog = {"dialogue_id": Path(file.path).stem, "turns": turns}
        write(tmp_path / file.path, json.dumps([dialog]))
    splits = TASKS["sgd"].read(tmp_path)
    assert {split: len(examples) for split, examples in splits.items()} == {
        "train": 127,
        "test": 20,
    }
    assert set(everything(splits)) == {
        Example(dialog_of(["Hi"]), "NONE"),
        Example(dialog_of(["Hi", "Yes?", "A bus"]), "FindBus"),
    }
    assert TASKS["sgd"].read(tmp_path) == splits


def test_snips_joins_pieces_and_mends_a_split_emoji(tmp_path):
    for file in TASKS["snips"].files:
        pieces = [{"text": "hum\n"}, {"text": "a tu", "entity": "x"}, {"text": "ne \ud83c\udfb5"}]
        text = json.dumps({Path(file.path).parent.name: [{"data": pieces}]}, ensure_ascii=False)
        write(tmp_path / file.path, text.encode("utf-8", "surrogatepass"))
    splits = TASKS["snips"].read(tmp_path)
    assert len(splits["train"]) == len(splits["test"]) == 7
    assert Example(dialog_of(["hum a tune 🎵"]), "PlayMusic") in splits["train"]


def test_wnli_keeps_bare_quotes_and_groups_by_premise(tmp_path):
    table = 'index\tsentence1\tsentence2\tlabel\n0\t"Go, Al said.\tAl spoke.\t1\n1\tB.\tC".\t0\n'
    write(tmp_path / "wnli/WNLI.zip", zipped({"WNLI/train.tsv": table, "WNLI/dev.tsv": table}))
    assert TASKS["wnli"].read(tmp_path)["test"] == [
        Example(dialog_of(['"Go, Al said.', "Al spoke."]), "entailment", group='"Go, Al said.'),
        Example(dialog_of(["B.", 'C".']), "not entailment", group="B."),
    ]


def write_scenariosa(folder, conversations):
    members = {f"ScenarioSA/InteractiveSentimentDataset/{n}": c for n, c in conversations.items()}
    members["ScenarioSA/Shopping/1.txt"] = "A : A copy to skip. 0\r\n\r\n0 0"
    write(folder / "scenariosa/ScenarioSA.rar", tarred(members))  # libarchive goes by content


def test_scenariosa_survives_its_encodings_and_a_missing_label(tmp_path):
    write_scenariosa(
        tmp_path,
        {
            "1.txt": "\ufeffA : Café at 1 1\r\nB : No label.\r\nA : Oh : dear. -1\r\n\r\n-1 0",
            "2.txt": b"A : Well\xa3\xa1 0\r\n\r\n0 0",
        },
    )
    assert set(everything(TASKS["scenariosa-turns"].read(tmp_path))) == {
        Example(dialog_of(["Café at 1"]), "positive", "1.txt"),
        Example(dialog_of(["Café at 1", "No label.", "Oh : dear."]), "negative", "1.txt"),
        Example(dialog_of(["Well！"]), "neutral", "2.txt"),
    }


def test_scenariosa_draws_again_after_a_neutral_turn_and_splits_by_dialog(tmp_path):
    write_scenariosa(tmp_path, {f"{n}.txt": f"A : {n} 0\r\nB : Yay 1\r\n0 1" for n in range(400)})
    drawn = everything(TASKS["scenariosa"].read(tmp_path))
    assert len(drawn) == 400
    assert 70 < sum(example.label == "neutral" for example in drawn) < 130  # a quarter, not half

    splits = TASKS["scenariosa-turns"].read(tmp_path)
    train, test = ({example.group for example in splits[split]} for split in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (340, 60, 400)


def test_dailydialog_is_a_corpus_and_its_test_split_a_task(tmp_path):
    def lines(*dialogs):
        records = (
            {"topic": "culture_and_educastion", "dialogue": [{"text": text} for text in turns]}
            for turns in dialogs
        )
        return "\n".join(map(json.dumps, records))

    members = {
        "train.json": lines(["Read it ? ", " Twice ."], ["Alone ."]),
        "valid.json": lines(["Art ?", "Yes ."]),
        "test.json": lines(["Opera ?", "No ."]),
    }
    write(tmp_path / "dailydialog/dailydialog.tar.gz", tarred(members))
    assert CORPORA["dailydialog"].read(tmp_path)["train"] == [
        Example(dialog_of(["Read it ?", "Twice ."]))
    ]
    assert everything(TASKS["topic"].read(tmp_path)) == [
        Example(dialog_of(["Opera ?", "No ."]), "culture and education")
    ]


def test_every_dailydialog_turn_has_an_act_and_an_emotion(tmp_path):
    def dialog(opening):
        turns = [(opening, "question", "no_emotion"), (" Yes !", "inform", "happiness")]
        keys = ("text", "act", "emotion")
        return json.dumps({"dialogue": [dict(zip(keys, turn, strict=True)) for turn in turns]})

    members = {
        "train.json": dialog("Tea ?") + "\n" + dialog("Cake ?"),
        "valid.json": dialog("Art ?"),
        "test.json": dialog("Opera ?"),
    }
    write(tmp_path / "dailydialog/dailydialog.tar.gz", tarred(members))
    acts, emotions = (TASKS[f"dailydialog-{name}"].read(tmp_path) for name in ("act", "emotion"))
    assert [(e.turns, e.label) for e in acts["validation"]] == [
        (("Art ?",), "question"),
        (("Art ?", "Yes !"), "inform"),
    ]
    assert [e.label for e in emotions["test"]] == ["no emotion", "happiness"]
    first, second, third, fourth = (e.group for e in acts["train"])
    assert first == second != third == fourth


def test_wikitext_paragraphs_become_dialogs(tmp_path):
    text = (
        " \n = Owls ! A history = \n \n = = Diet . Habits = = \n"
        ' Dr. <unk> saw 1 @,@ 200 long @-@ eared owls . " They weigh 0 @.@ 3 kg . " Why ? \n'
        " One sentence is no dialog . \n"
        " They hunt ( at night . ) . Mice hide \n"
    )
    members = {f"wikitext-2/wiki.{part}.tokens": text for part in ("train", "valid", "test")}
    write(tmp_path / "wikitext/wikitext-2-v1.zip", zipped(members))
    assert CORPORA["wikitext-2"].read(tmp_path)["train"] == [
        Example(
            dialog_of(["Dr. unk saw 1,200 long-eared owls .", '" They weigh 0.3 kg . "', "Why ?"])
        ),
        Example(dialog_of(["They hunt ( at night . ) .", "Mice hide"])),
    ]


def test_wikitext_without_its_training_file_says_so(tmp_path):
    members = {"wikitext-103/wiki.valid.tokens": " A . B . \n"}
    write(tmp_path / "wikitext/wikitext-103-v1.zip", zipped(members))
    with pytest.raises(DataError, match=r"v1\.zip .* has no wikitext-103/wiki\.train\.tokens"):
        CORPORA["wikitext-103"].read(tmp_path)


def test_glove_reads_odd_words_and_prefers_lower_case(tmp_path):
    entries = ["The", '"', "nan", "the", "THE", "Oslo", "OSLO", "at", "at home", ". . .", "unasked"]
    text = "".join(f"{entry}{f' {i}.5' * 300}\n" for i, entry in enumerate(entries))
    archive = write(tmp_path / "glove.zip", zipped({"glove.840B.300d.txt": text}))
    vectors = read_vectors(archive, "glove.840B.300d", ["the", '"', "nan", "oslo", "at", ".", "zz"])
    assert {word: vector.tolist() for word, vector in vectors.items()} == {
        word: [value] * 300
        for word, value in {"the": 3.5, '"': 1.5, "nan": 2.5, "oslo": 5.5, "at": 7.5}.items()
    }


def test_glove_with_a_short_line_is_damaged(tmp_path):
    archive = write(tmp_path / "glove.zip", zipped({"glove.6B.50d.txt": "the 0.1 0.2\n"}))
    with pytest.raises(DataError, match=r"glove\.zip is damaged"):
        read_vectors(archive, "glove.6B.50d", ["the"])


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize(
    "content",
    [
        None,
        b"",
        b"<html>Not found</html>",
        b"[1]",
        zipped({"a": "b"}),
        tarred({"a": "b" * 99})[:60],
    ],
    ids=["absent", "empty", "html", "other json", "other zip", "cut short"],
)
def test_a_bad_file_is_named(tmp_path, name, content):
    dataset = DATASETS[name]
    if content is not None:
        for file in dataset.files:
            write(tmp_path / file.path, content)
    with pytest.raises(DataError) as error:
        dataset.read(tmp_path)
    assert any(str(tmp_path / file.path) in str(error.value) for file in dataset.files)


def test_every_download_has_a_checksum_and_ends_in_its_file_name():
    files = [file for dataset in DATASETS.values() for file in dataset.files]
    for file in [*files, *VECTORS.values()]:
        kind, value = file.checksum.split(":")
        assert len(bytes.fromhex(value)) == {"sha256": 32, "git": 20}[kind]
        assert file.url.startswith("https://")
        assert file.url.endswith("/" + file.path.split("/", 1)[1])


@pytest.mark.parametrize(
    ("name", "sizes", "partial"),
    [
        ("wnli", {"train": 635, "test": 71}, False),
        ("wnli", {"train": 634, "test": 71}, True),
        ("wnli", {"train": 635, "test": 72}, True),
        ("multiwoz", {"train": 8420, "validation": 999, "test": 1000}, False),
        ("multiwoz", {"train": 799, "validation": 1000, "test": 1000}, True),
    ],
)
def test_partial_data_is_told_by_its_sizes(name, sizes, partial):
    splits = {split: [Example(dialog_of([str(i)])) for i in range(n)] for split, n in sizes.items()}
    assert is_partial(TASKS[name], splits) is partial
    assert is_partial(TASKS[name], complete(splits)) is partial


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("FindRestaurants", "find restaurants"),
        ("Hotel-Inform", "hotel inform"),
        ("book_flight", "book flight"),
        ("NONE", "none"),
        ("PlayTVShow", "play tv show"),
        ("ÉtéÉpicé", "été épicé"),
        ("予約", "予約"),
        ("-1", "-1"),
        ("level-1", "level 1"),
        ("_", "_"),
        (" ", "blank"),
    ],
)
def test_label_words(label, words):
    assert label_words(label) == words


def test_importing_loads_no_heavy_library():
    code = (
        "import sys; from trainables.data.builtin import catalogue, download, glove;"
        "import trainables.data.files.dataset;"
        "print({'numpy', 'pandas', 'requests', 'libarchive', 'torch'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).strip() == b"set()"


def test_glove_gives_a_cased_word_its_own_vector_or_else_the_commonest(tmp_path):
    text = "".join(f"{entry}{f' {i}' * 50}\n" for i, entry in enumerate(["the", "The", "oslo"]))
    archive = write(tmp_path / "glove.zip", zipped({"glove.6B.50d.txt": text}))
    vectors = read_vectors(archive, "glove.6B.50d", ["the", "The", "THE", "Oslo"])
    assert {w: v[0] for w, v in vectors.items()} == {"the": 0, "The": 1, "THE": 0, "Oslo": 2}
