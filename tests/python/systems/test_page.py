"""The example page, in Chromium. The test leaves `screenshot.png` in its folder."""

import json
import os
import runpy
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from support.browser import open_page
from support.oracle import reference
from tokenizers import Tokenizer

EXAMPLE = runpy.run_path(Path(__file__).parents[3] / "examples/web/serve.py")
STATUS = "document.getElementById('status').textContent.match(/^(Ranked|Failed).*/)?.[0]"
RESULTS = """[...document.querySelectorAll('li')].map(
  (item) => [item.querySelector('span').textContent, item.querySelector('meter').value])"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    EXAMPLE["build"](site)
    return site


@pytest.fixture(scope="module")
def tokeniser(site):
    tokeniser = Tokenizer.from_file(str(site / "tokenizer.json"))
    tokeniser.no_padding()
    tokeniser.enable_truncation(256)
    return tokeniser


@contextmanager
def visit(site, folder, handler=None):
    with EXAMPLE["server_for"](site, 0) as server:
        server.RequestHandlerClass = handler or server.RequestHandlerClass
        threading.Thread(target=server.serve_forever).start()
        try:
            with open_page(f"http://127.0.0.1:{server.server_port}/", folder / "profile") as page:
                yield page
        finally:
            server.shutdown()


def embedding(model, tokeniser, text):
    ids = np.int64([tokeniser.encode(text).ids])
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    mean = reference(model, feed)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def test_it_ranks_what_the_visitor_types(site, tokeniser, tmp_path):
    question, line = "My internet is down", "<b>Wi-Fi</b> keeps failing in the café"
    with visit(site, tmp_path) as page:
        status = page.wait_for(STATUS)
        assert status.startswith("Ranked"), status
        assert f"Threads: {len(os.sched_getaffinity(0))}." in status
        for script, text in [
            ("sentences.focus(); sentences.setSelectionRange(0, 0)", f"{line}\n"),
            ("question.select(); question.focus()", question),
        ]:
            page.evaluate(script)
            page.send("Input.insertText", text=text)
        found = page.evaluate(RESULTS)
        (tmp_path / "screenshot.png").write_bytes(page.screenshot())
    assert len(found) == 7
    assert {text for text, _ in found[:2]} == {line, "Restart the router if the connection drops."}
    embed = partial(
        embedding, onnx.load(hf_hub_download(EXAMPLE["MODEL"], "onnx/model.onnx")), tokeniser
    )
    wanted = embed(question)
    for text, score in found:
        assert score == pytest.approx(max(embed(text) @ wanted, 0), abs=0.03), text


def test_a_page_that_is_not_isolated_is_told_so(site, tmp_path):
    with visit(site, tmp_path, partial(SimpleHTTPRequestHandler, directory=site)) as page:
        assert "COOP and COEP" in page.wait_for(STATUS)


def test_the_tokeniser_is_the_models(site, tokeniser):
    texts = ["", "Héllo,\tWORLD!", "a+b=c; $5 `x`", "東京タワー 😀", "unaffable " * 200, "x" * 101]
    script = f"""
    import fs from "node:fs";
    import {{ tokenise }} from "./wordpiece.mjs";
    const {{ vocab }} = JSON.parse(fs.readFileSync("tokenizer.json")).model;
    const run = (text) => tokenise(text, new Map(Object.entries(vocab)), 256);
    console.log(JSON.stringify({json.dumps(texts)}.map(run)));"""
    printed = subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=site)
    assert json.loads(printed) == [tokeniser.encode(text).ids for text in texts]


def test_the_module_less_its_weights_is_under_300_kb(site):
    assert (site / "minilm.wasm").read_bytes().index(b"tenon.weights") < 300_000
