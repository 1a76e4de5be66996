"""Text is read rightly whatever its encoding, and what is not text is refused."""

import codecs
import random
import re
from pathlib import Path

import pytest

from coterie import ConfigError, Files, load
from coterie._foundation.textfile import decode_text, read_text

LEGACY_TEXTS = {
    "cp1250": "Gdańsk leży nad morzem, a Łódź w środku kraju. Proszę o szybką odpowiedź.",
    "cp1251": "Привет! Подскажите, пожалуйста, когда придёт мой заказ.",
    "koi8-r": "Привет! Подскажите, пожалуйста, когда придет мой заказ.",
    "shift_jis": "こんにちは。注文した商品はいつ届きますか。",
    "euc-jp": "こんにちは。注文した商品はいつ届きますか。",
    "cp1252": "Preis 5 € für ein Café in São Paulo, señor.",
}


@pytest.mark.parametrize("encoding", LEGACY_TEXTS)
def test_a_legacy_code_page_is_read_with_a_warning(encoding, caplog):
    text = LEGACY_TEXTS[encoding]
    assert decode_text(f"{text}\r\n".encode(encoding), "a.txt") == f"{text}\n"
    assert "a.txt is not UTF-8, so it is read as" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1250", "cp1251", "shift_jis", "utf-8", "utf-16", "utf-16-be"])
def test_accents_that_begin_late_in_a_file_are_read_rightly(encoding):
    text = "1,Where is my order?\n" * 2000 + LEGACY_TEXTS.get(encoding, LEGACY_TEXTS["cp1250"])
    assert decode_text(text.encode(encoding), "a.csv") == text


def test_the_warning_names_the_guess_and_shows_a_sample(caplog):
    decode_text(b"name\n" + "Привет, мир\n".encode("cp1251"), "a.txt")
    assert caplog.messages == [
        "a.txt is not UTF-8, so it is read as Windows-1251. If 'Привет, мир' looks wrong, save it as UTF-8."
    ]


def test_an_accent_at_the_end_of_a_long_file_is_read():
    text = "Plain words.\n" * 50_000 + "Un café, s'il vous plaît."
    assert decode_text(text.encode("cp1252"), "a.txt") == text


def test_utf8_of_one_character_is_never_misread(caplog):
    for code_point in [*range(0x80, 0x3100, 37), *range(0x1F600, 0x1F650)]:
        assert decode_text(chr(code_point).encode(), "a.txt") == chr(code_point)
    assert not caplog.text


@pytest.mark.parametrize("text", ["", "\x1b[31mFAILED\x1b[0m", "id\n1\n\x1a", "GIF89a is a format."])
def test_utf8_that_looks_like_a_binary_file_is_read(text):
    assert decode_text(text.encode(), "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["id,text\n1,hi", "q\n日本語のテキストです"])
def test_other_forms_of_unicode_are_read_with_no_warning(text, encoding, caplog):
    assert decode_text(text.encode(encoding), "a.txt") == text
    assert not caplog.text


@pytest.mark.parametrize(
    "data",
    [codecs.BOM_UTF8 + b"one\ncaf\xe9", b"one\n" + "Привет, мир".encode()[:-1]],
    ids=["marked as UTF-8", "cut within a character"],
)
def test_utf8_that_is_cut_short_is_refused_with_its_line(data):
    with pytest.raises(ConfigError, match=r"a\.txt:2: this is not UTF-8 text\. Save it as UTF-8\."):
        decode_text(data, "a.txt")


def test_utf8_with_a_stray_byte_shows_garbled_in_the_warning(caplog):
    decode_text("id,text\n1,café\n".encode() + b"2,caf\xe9\n", "a.txt")
    assert re.search(r"If '1,caf.©' looks wrong", caplog.text)


def test_a_team_file_in_a_legacy_code_page_is_read():
    Path("t.yaml").write_text(f"agents:\n  a: {LEGACY_TEXTS['cp1250']}\n", encoding="cp1250")
    assert load("t.yaml").team.instructions == LEGACY_TEXTS["cp1250"]


def test_files_reads_a_legacy_code_page():
    Path("a.txt").write_text(LEGACY_TEXTS["shift_jis"], encoding="shift_jis")
    assert Files(".").read("a.txt") == LEGACY_TEXTS["shift_jis"]


@pytest.mark.parametrize(
    "data",
    [
        b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n1 0 obj\n",
        b"\xff\xd8\xff\xe0\0\x10JFIF\0\x01",
        random.Random(0).randbytes(2000),
        random.Random(0).randbytes(2000).replace(b"\0", b""),
    ],
    ids=["PDF", "JPEG", "random", "random with no zero"],
)
def test_files_refuses_a_binary_file(data):
    Path("a.bin").write_bytes(data)
    with pytest.raises(ValueError, match=r"is a binary file|is not UTF-8 text"):
        Files(".").read("a.bin")


def test_a_missing_file_suggests_a_similar_name():
    Path("team.yaml").touch()
    with pytest.raises(ConfigError, match=r"There is no file teem\.yaml\. Did you mean 'team\.yaml'\?"):
        read_text(Path("teem.yaml"), 1024)


@pytest.mark.parametrize("cell", ["£30", "25 °C", "La città è più bella", "España", "Tromsø"])
def test_a_table_with_too_little_to_go_on_shows_its_guess_and_takes_a_named_encoding(cell, caplog):
    text = "id,text\n" + "".join(f"{number},{cell}\n" for number in range(100))
    guessed = decode_text(text.encode("cp1252"), "a.csv")
    assert repr(guessed.splitlines()[1]) in caplog.text
    assert decode_text(text.encode("cp1252"), "a.csv", encoding="cp1252") == text
