import io
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from support.datasets import generate_reviews, write_table, write_text_dataset
from support.processes import start_server
from tokenizers import Tokenizer

import hubel
from hubel.deploy.app import make_app

QUICK_RECIPE = {"effort": "fast", "epochs": 6, "valid_share": 0.3, "learn_from_valid": False}
TEXTS = ["it was superb", "awful, simply; awful"]
LABELS = ["praise", "blame"]
LONG_TEXT = "the film was " * 4000 + "boring"
# Neutral words, class words that differ in as little as one diacritic, and the word separator.
SCRIPTS = {
    "Japanese": (list("私はこの映画を見たです"), {"+": ["すごい"], "-": ["すこい"]}, ""),
    "Thai": (["หนัง", "เรื่อง", "นี้"], {"+": ["ดี"], "-": ["แย่"]}, ""),
    "Hindi": (["यह", "फ़िल्म", "बहुत"], {"+": ["कुल"], "-": ["कल"]}, " "),
}


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("text")
    table, _ = write_text_dataset(directory / "data", 200, np.random.default_rng(0))
    table.write_text(table.read_text() + "Zebediah found it superb,praise\n")
    return hubel.train(
        table, directory / "model", scratch=True, precision="float32", **QUICK_RECIPE
    )


@pytest.fixture
def table_name():
    Path("texts.csv").write_text("\n".join(["Text", *TEXTS]))
    return "texts.csv"


@pytest.fixture
def client(text_model):
    with TestClient(make_app(text_model), base_url="http://localhost") as test_client:
        yield test_client


@pytest.mark.parametrize("script", SCRIPTS)
def test_non_latin_script_is_learned_with_its_diacritics(script):
    rows = list(generate_reviews(190, np.random.default_rng(0), *SCRIPTS[script]))
    model = hubel.train(tuple(zip(*rows[:160], strict=True)), **QUICK_RECIPE)
    assert model.evaluate(tuple(zip(*rows[160:], strict=True))).accuracy > 0.9


def test_rare_word_is_not_in_the_model_card(text_model):
    assert "zebediah" not in (text_model.path / "model.json").read_text()


def test_short_and_long_texts_are_classified(text_model):
    predictions = text_model.predict([*TEXTS, LONG_TEXT])
    assert [prediction.label for prediction in predictions] == [*LABELS, "blame"]


def test_empty_text_is_out_of_distribution(text_model):
    assert text_model.predict([""])[0].unfamiliar


def test_unusual_texts_cause_no_error(text_model):
    predictions = text_model.predict([*TEXTS, "", LONG_TEXT, "we saw it " * 40_000, "\udcff"])
    assert not any(prediction.error for prediction in predictions)


def test_explanation_names_the_most_salient_word(text_model):
    sentence = hubel.explain(text_model, LONG_TEXT).summary.sentence
    assert sentence.startswith("Most salient words: boring")


@pytest.mark.parametrize("arguments", [TEXTS, ["texts.csv"], []], ids=["texts", "table", "stdin"])
@pytest.mark.usefixtures("table_name")
def test_predict_command_reads_texts(text_model, arguments, run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(TEXTS).encode())))
    records = run_command("predict", text_model.path, *arguments, "--json").records
    assert [record["text"] for record in records] == TEXTS
    assert [record["label"] for record in records] == LABELS


def test_predict_command_fails_for_a_missing_table(text_model, run_command):
    assert run_command("predict", text_model.path, "mistyped.csv").exit_code == 1


def test_string_in_a_list_is_never_a_file_name(text_model, table_name):
    assert [prediction.text for prediction in text_model.predict([table_name])] == [table_name]


def test_csv_output_escapes_formulas(text_model, run_command):
    run_command("predict", text_model.path, "=HYPERLINK(1) superb", "--out", "out.csv")
    assert Path("out.csv").read_text().strip().endswith(",'=HYPERLINK(1) superb,suggestion")


def test_server_classifies_texts(client):
    records = client.post("/predict", json={"text": TEXTS}).json()
    assert [record["label"] for record in records] == LABELS


def test_server_never_treats_a_text_as_a_file_name(client, table_name):
    assert client.post("/predict", json={"text": table_name}).json()["text"] == table_name


def test_server_rejects_a_body_without_text(client):
    assert client.post("/predict", json={"words": 1}).status_code == 422


@pytest.mark.slow
def test_gru_export_runs_with_only_its_embedded_tokenizer():
    table, text = write_text_dataset(Path("data"), 100, np.random.default_rng(0))
    model = hubel.train(table, scratch=True, arch="gru", precision="float32", **QUICK_RECIPE)
    session = onnxruntime.InferenceSession(hubel.export(model, "model.onnx").path)
    metadata = session.get_modelmeta().custom_metadata_map
    token_ids = np.int32([Tokenizer.from_str(metadata["tokenizer"]).compile().encode(text).ids])
    [[probabilities]] = session.run(["probabilities"], {"tokens": token_ids})
    assert np.allclose(probabilities, model.predict(text)[0].probabilities, atol=1e-3)
    assert json.loads(metadata["classes"]) == ["blame", "praise"]


def test_audit_finds_swapped_labels_and_near_duplicates():
    rows = list(generate_reviews(150, np.random.default_rng(0)))
    texts = [text for text, _ in rows]
    rows[7] = texts[7], "praise"
    rows[50] = texts[50], "blame"
    table = write_table("t.csv", ["text", "label"], [*rows, (f"  {texts[0].upper()}", "praise")])
    result = hubel.audit(table, scratch=True, epochs=10).to_json()
    assert {entry["path"] for entry in result["suspect_labels"][:2]} == {"t.csv#9", "t.csv#52"}
    assert result["duplicates"] == [["t.csv#2", "t.csv#152"]]


@pytest.mark.slow
def test_web_page_predicts_while_typing(text_model, page):
    with start_server(text_model.path) as server:
        page.goto(server.url)
        page.locator("#text").fill("We saw this film today, and it was superb!")
        expect(page.locator("#camera")).to_be_hidden()
        expect(page.locator("#label")).to_have_text("praise")
        expect(page.locator("#bars > *")).to_have_count(2)
