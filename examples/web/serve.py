"""Compiles MiniLM to WebAssembly, and serves a page that searches by meaning with it."""

import argparse
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from huggingface_hub import hf_hub_download

import tenon

MODEL = "Xenova/all-MiniLM-L6-v2"


def build(site: Path) -> None:
    site.mkdir(parents=True, exist_ok=True)
    source = hf_hub_download(MODEL, "onnx/model.onnx")
    tenon.compile(source, target="wasm+threads", precision="int8").save(site / "minilm.wasm")
    shutil.copyfile(hf_hub_download(MODEL, "tokenizer.json"), site / "tokenizer.json")
    for name in ("index.html", "search.mjs", "wordpiece.mjs"):
        shutil.copyfile(Path(__file__).with_name(name), site / name)


class IsolatingHandler(SimpleHTTPRequestHandler):
    """A browser shares memory among threads only on a page that has these headers."""

    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def server_for(site: Path, port: int) -> ThreadingHTTPServer:
    return ThreadingHTTPServer(("127.0.0.1", port), partial(IsolatingHandler, directory=site))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path, help="the folder for the page's files")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    build(options.site)
    with server_for(options.site, options.port) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
