"""The ES module of a model for WebAssembly, under Node."""

import json
import subprocess

import numpy as np
import pytest
from support.c_programs import session_outputs, stateful_models
from support.language_models import logits_of, save_gguf, small_model, some_tokens
from support.models import (
    awkwardly_named_model,
    cnn_model,
    dense_model,
    embedding_model,
    noise,
    sparse_table_model,
)
from support.oracle import assert_same, reference

import tenon

PRELUDE = """
import assert from "node:assert/strict";
import fs from "node:fs";
const tensor = (array, dims, values = []) => ({ data: array.from(values), dims });
const ids = (values) => tensor(BigInt64Array, [1, values.length], values.map(BigInt));
const first = (outputs) => [...Object.values(outputs)[0].data];
const print = (value) => console.log(JSON.stringify(value));
const failure = (status, message) => ({ name: "TenonError", status, message });
"""


def node(folder, script):
    (folder / "script.mjs").write_text(PRELUDE + script)
    printed = subprocess.check_output(["node", "script.mjs"], cwd=folder, timeout=60)
    return [json.loads(line) for line in printed.splitlines()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    tenon.compile(embedding_model(), target="wasm").save(folder / "embed.wasm")
    tenon.compile(dense_model(depth=2000, columns=2000), target="wasm").save(folder / "big.wasm")
    for name, model in stateful_models(target="wasm").items():
        model.save(folder / f"{name}.wasm")
    return folder


def test_errors_are_exceptions_after_which_the_model_still_runs(folder):
    script = """
    const model = await (await import("./embed.mjs")).load();
    const mask = tensor(Float32Array, [1, 2], [1, 0.5]), good = { ids: ids([3, 4]), mask };
    for (const [inputs, message] of [
      [undefined, /input 'ids' is missing/],
      [{ ...good, extra: mask }, /no input 'extra'; the inputs are: ids, mask/],
      [{ ids: mask, mask }, /'ids' is int64, so must be { data: BigInt64Array, dims }/],
      [{ ...good, mask: { data: mask.data } }, /'mask' needs dims/],
      [{ ...good, mask: { ...mask, dims: [1, 3] } }, /has 2 elements, but dims \\[1,3\\]/],
      [{ ...good, mask: { ...mask, dims: [2] } }, /mask/],
      [{ ids: ids([1, 2, 3]), mask }, /length/],
      [{ ids: ids([3, 10]), mask }, /'lookup'.*out of range/],
    ]) await assert.rejects(model.run(inputs), failure(1, message));
    print(model.inputs);
    print(first(await model.run(good)));
    model.close();
    await assert.rejects(model.run(good), failure(3, /closed/));"""
    inputs, found = node(folder, script)
    assert inputs[0] == {"name": "ids", "type": "int64", "dims": ["batch", "length"]}
    feed = {"ids": np.int64([[3, 4]]), "mask": np.float32([[1, 0.5]])}
    assert_same([np.float32(found).reshape(1, 2, 12)], reference(embedding_model(), feed))


def test_every_kind_of_source_and_bad_ones(folder):
    script = """
    const { load } = await import("./embed.mjs"), bytes = fs.readFileSync("embed.wasm");
    assert(WebAssembly.validate(bytes));
    const sevens = new ReadableStream({ start(stream) {
      for (let i = 0; i < bytes.length; i += 7) stream.enqueue(bytes.subarray(i, i + 7));
      stream.close();
    } });
    const inputs = { ids: ids([9]), mask: tensor(Float32Array, [1, 1], [1]) };
    const whole = [bytes, Uint8Array.from(bytes).buffer, new Blob([bytes])];
    for (const source of ["embed.wasm", ...whole, Promise.resolve(new Response(sevens))])
      print(first(await (await load({ source })).run(inputs)));
    for (const [source, message] of [
      ...[0, 40, 2000, -1].map((end) => [bytes.subarray(0, end), /cut short/]),
      [Buffer.from("<!doctype html><title>This page was not found</title>"), /not a module/],
      [new Response("", { status: 404 }), /status 404/],
      [new Response(null), /cut short/],
      ["missing.wasm", /cannot load the model.*missing.wasm/],
      [Buffer.from(bytes).fill(255, 2000, 3000), /cannot load the model/],
    ]) await assert.rejects(load(source), failure(3, message));
    await assert.rejects(load({ url: "big.wasm" }), failure(3, /no option 'url'/));
    assert.equal((await load("big.wasm")).inputs[0].name, "x");
    await assert.rejects(load({ threads: 0 }), failure(3, /positive/));"""
    np.testing.assert_array_equal(np.float32(node(folder, script)), [noise(10, 12)[9]] * 5)


def test_weights_stream_in_and_memory_is_given_back(folder):
    script = """
    let memory;
    const construct = (kind, [plan]) => (memory = new kind(plan));
    WebAssembly.Memory = new Proxy(WebAssembly.Memory, { construct });
    const steps = [], onProgress = (done, total) => steps.push(done / total);
    const model = await (await import("./big.mjs")).load({ onProgress });
    print(steps);
    const run = (n) => model.run({ x: { data: new Float32Array(n * 2000), dims: [n, 2000] } });
    for (const count of [1, 200]) {
      for (let i = 0; i < count; ++i) await run(20 - (i % 20));
      print(memory.buffer.byteLength);
    }"""
    steps, first, last = node(folder, script)
    assert len(steps) > 10
    assert steps == sorted(steps)
    assert steps[-1] == 1
    assert 16e6 < first == last < 22e6


def test_a_run_that_does_not_fit_is_an_exception(tmp_path):
    source = "tenon 1\nexport def main(n: int64) { arange(n) }"
    tenon.compile(tenon.ir.parse(source), target="wasm").save(tmp_path / "m.wasm")
    script = """
    const model = await (await import("./m.mjs")).load();
    const run = (n) => model.run({ n: tensor(BigInt64Array, [], [BigInt(n)]) });
    for (const n of [2 ** 29 - 100, 2 ** 29 + 1, 2 ** 32 + 1, 2 ** 40])
      await assert.rejects(run(n), failure(2, /memory/));
    print(first(await run(3)).map(Number));"""
    assert node(tmp_path, script) == [[0, 1, 2]]


def test_weights_of_over_2_gib(tmp_path):
    path = sparse_table_model(tmp_path, rows=540_000)
    tenon.compile(path, target="wasm").save(tmp_path / "m.wasm")
    script = """
    const model = await (await import("./m.mjs")).load();
    fs.rmSync("m.wasm");
    print(first(await model.run({ ids: tensor(BigInt64Array, [1], [-1n]) })));"""
    assert node(tmp_path, script) == [[*range(1000)]]


def test_sessions_and_entries(folder):
    script = """
    const model = await (await import("./decoder.mjs")).load(), written = [];
    const empty = (...dims) => tensor(Float32Array, dims);
    const session = model.session({ keys: empty(1, 2, 8, 0), values: empty(1, 2, 0, 8) });
    const step = async (words) => written.push(...first(await session.run({ ids: ids(words) })));
    await step([0, 1, 2]);
    await assert.rejects(step([50]), failure(1, /out of range/));
    for (let i = 0; i < 150; ++i) await step([i % 50]);
    const { keys, values } = session.state();
    await step([0]);
    print([...written, ...keys.data, ...values.data]);
    session.close();
    await assert.rejects(step([0]), failure(3, /session is closed/));

    const { negate, step: doubling } = (await (await import("./counter.mjs")).load()).entries;
    print(first(await negate.run({ x: tensor(Float32Array, [2], [1, 2]) })));
    const counts = doubling.session({ counts: tensor(BigInt64Array, [2], [1n, 2n]) });
    for (const _ of [0, 1]) print(Number((await counts.run()).total.data[0]));"""
    written, *rest = node(folder, script)
    assert_same([np.float32(written)], [session_outputs()])
    assert rest == [[-1, -2], 3, 6]


@pytest.mark.parametrize(("target", "kind"), [("wasm", "Q4_0"), ("wasm+threads", "Q8_0")])
def test_a_language_model(target, kind, tmp_path):
    module, tokens = small_model("qwen3"), some_tokens(24)
    path = save_gguf(module, tmp_path / "m.gguf", kind=kind)
    tenon.LanguageModel(path, target=target).save(tmp_path / "m.wasm")
    script = f"""
    const model = await (await import("./m.mjs")).load(), tokens = {tokens};
    const sequence = model.sequence(24), last = [BigInt(tokens[23])];
    await sequence.feed([...tokens.slice(0, 20), 1, 2]);
    sequence.rewind(20);
    await assert.rejects(sequence.feed([model.vocabulary]), failure(1, /vocabulary/));
    const found = [await sequence.feed(tokens.slice(20, 23), 3), await sequence.feed(last)];
    await assert.rejects(sequence.feed([1]), failure(1, /24/));
    print(found.flatMap(({{ data }}) => [...data]));
    print(sequence.length);"""
    found, length = node(tmp_path, script)
    expected = logits_of(module, tokens)[20:].ravel()
    assert length == 24
    assert np.linalg.norm(found - expected) < 0.04 * np.linalg.norm(expected)


def test_names_stay_text(tmp_path):
    model = tenon.compile(awkwardly_named_model(), target="wasm")
    model.save(tmp_path / 'a "b" #1%.wasm')
    script = """
    const model = await (await import(`./${encodeURIComponent('a "b" #1%.mjs')}`)).load();
    const x = tensor(Float32Array, [1], [0]);
    print(Object.keys(await model.run({ [model.inputs[0].name]: x })));"""
    assert node(tmp_path, script) == [[model.outputs[0].name]]


def test_the_code_is_small(tmp_path):
    tenon.compile(cnn_model(), target="wasm+threads").save(tmp_path / "m.wasm")
    assert 0 < (tmp_path / "m.wasm").read_bytes().index(b"tenon.weights") < 100_000


def test_the_declarations_give_each_input_its_type(folder):
    tenon.compile(awkwardly_named_model(), target="wasm").save(folder / "awkward.wasm")
    (folder / "use.mts").write_text("""
    import { load } from "./embed.mjs";
    import { load as loadCounter } from "./counter.mjs";
    import "./awkward.mjs";
    const model = await load({ threads: 2, onProgress: (done, total) => done / total });
    const mask = { data: new Float32Array(1), dims: [1, 1] };
    await model.run({ ids: { data: new BigInt64Array(1), dims: [1, 1] }, mask });
    await model.run({ ids: mask, mask });
    const counts = { data: new BigInt64Array(2), dims: [2] };
    const session = (await loadCounter()).entries.step.session({ counts });
    const total: bigint = (await session.run({})).total.data[0];""")
    command = ["tsc", "--noEmit", "--strict", "--module", "node16", "--target", "es2022", "use.mts"]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    assert [x.split(",")[0] for x in printed.splitlines() if "error TS" in x] == ["use.mts(8"]
