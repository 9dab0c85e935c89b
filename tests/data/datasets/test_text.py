import tarfile

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfTransformer

from gnn_pl import InputError
from gnn_pl.data.datasets import text
from gnn_pl.data.datasets.text import TextData
from tests.helpers import write_text

CLEAN = '"1","Café war","Peace, at last"\n"2","","A ""goal"" goal"\n'


def read(tmp_path, content, name="ag_news"):
    """Each training document's class and words."""
    (tmp_path / name).mkdir()
    (tmp_path / name / "train.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    (tmp_path / name / "test.csv").write_text('"1","the"\n')
    rows, _ = TextData(data_dir=tmp_path, name=name).read()
    return [
        (rows.task.outputs[y], {w: n for w, n in zip(rows.inputs.names, x, strict=True) if n})
        for x, y in zip(rows.x.toarray(), rows.y, strict=True)
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.upper().rstrip(),
        CLEAN.replace('","', '", "'),
        '1,Café war,"Peace,\nat last"\n2,,A goal goal\n',
    ],
)
def test_other_ways_of_saving_give_the_same_words(tmp_path, content):
    assert read(tmp_path, content) == [("1", {"café": 1, "war": 1, "peace": 1}), ("2", {"goal": 2})]


@pytest.mark.parametrize(
    ("name", "field", "words"),
    [
        (
            "ag_news",
            r"cost\news &lt;b&gt;Ford #39;s&lt;/b&gt; quot;car quot;",
            "cost news ford car",
        ),
        ("yelp_review_full", r"good\nfood<br />2 stars", "good food stars"),
        ("sogou_news", "zho1ng guo2 2008", "zho1ng guo2"),
        ("ag_news", "long " * 200_000, "long"),
    ],
    ids=["entities", "line breaks", "pinyin", "long field"],
)
def test_each_sets_spelling(tmp_path, name, field, words):
    assert set(read(tmp_path, f'"1","{field}"\n', name)[0][1]) - {"long long"} == set(words.split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,text\n" + CLEAN, "Line 1 of .* starts with 'label'"),
        (CLEAN + '"0","zero"\n', "Line 3 of .* starts with '0'"),
        (CLEAN.replace('","', '";"'), "Row 1 of .* stray quotation mark"),
        (CLEAN[:-4], "Row 2 of .* is cut off"),
        (CLEAN.encode("latin-1"), "not utf-8"),
        ("", "has no rows"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "message"),
    [('"1","word"\n', "single class"), ('"1","the of"\n"2",""\n', "vocabulary is empty")],
)
def test_nothing_to_learn_from_is_refused(tmp_path, content, message):
    read(tmp_path, content * 40)
    with pytest.raises(InputError, match=message):
        TextData(data_dir=tmp_path).setup()


def test_the_vocabulary_comes_from_training_rows_and_batches_are_sparse_tf_idf(tmp_path):
    write_text(tmp_path / "ag_news")
    with (tmp_path / "ag_news" / "train.csv").open("a") as file:
        file.writelines(f'"1","only{i}"\n"2",""\n' for i in range(100))
    (tmp_path / "ag_news" / "test.csv").write_text('"1","unseen war"\n' * 500)
    data = TextData(data_dir=tmp_path, val_fraction=0.3)
    data.setup()
    assert data.train.inputs.names[0] == "news"
    assert data.train.x.sum(axis=0).min() > 0  # No word of validation or test rows alone.
    x, _ = next(iter(data.val_dataloader()))
    expected = TfidfTransformer().fit(data.train.x).transform(data.val.x.log1p())
    assert x.is_sparse
    np.testing.assert_allclose(x.to_dense(), expected.toarray(), atol=1e-6)


def test_the_archive_is_downloaded_with_its_class_names(server, tmp_path, monkeypatch):
    write_text(tmp_path / "ag_news_csv")
    with tarfile.open(server.folder / "ag_news_csv.tgz", "w:gz") as tar:
        tar.add("ag_news_csv")
    monkeypatch.setattr(text, "MIRROR", server.url)
    monkeypatch.setitem(text.CHECKSUMS, "ag_news", None)
    assert TextData().read()[0].task.outputs == ("World", "Sports", "Business")


@pytest.mark.parametrize(
    ("name", "test_rows", "classes"), [("ag_news", 7600, 4), ("dbpedia", None, 14)]
)
def test_real_files(real_data, name, test_rows, classes):
    data, usual = (TextData(data_dir=real_data(name), name=name, extra=n) for n in (0, None))
    data.setup()
    usual.setup()
    words = {*usual.train.inputs.names}
    assert {*data.train.inputs.names} < words and "new york" in words and len(words) <= 50_000
    assert (len(data.train.inputs), len(data.train.task.outputs)) == (10_000, classes)
    assert test_rows in (None, len(data.test))
    assert not {"the", "quot", "href"} & set(data.train.inputs.names)
