// As `driver.c`, for the WebAssembly module `model.mjs` in the working folder.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [runs, , , threads] = process.argv.slice(2).map(Number);
const { load } = await import(pathToFileURL("model.mjs"));
const model = await load({ threads: threads || undefined });
const sent = readFileSync(0);
let offset = 0;

function take(array, count) {
  const bytes = sent.subarray(offset, (offset += count * array.BYTES_PER_ELEMENT));
  return new array(Uint8Array.from(bytes).buffer);
}

function readTensor() {
  const [code, bytes, rank] = Array.from(take(BigInt64Array, 3), Number);
  const dims = Array.from(take(BigInt64Array, rank), Number);
  const isFloat = code === 2 && bytes > 2;
  const kind = isFloat ? "Float" : (bytes === 8 ? "Big" : "") + (code === 0 ? "Int" : "Uint");
  return { data: take(globalThis[`${kind}${8 * bytes}Array`], dims.reduce((a, b) => a * b, 1)), dims };
}

for (let run = 0; run < runs; ++run) {
  const outputs = await model.run(Object.fromEntries(model.inputs.map(({ name }) => [name, readTensor()])));
  for (const { data, dims } of model.outputs.map(({ name }) => outputs[name])) {
    for (const part of [BigInt64Array.from([dims.length, ...dims], BigInt), data])
      process.stdout.write(new Uint8Array(part.buffer));
  }
}
