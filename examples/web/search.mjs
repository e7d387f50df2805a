// Ranks the visitor's sentences by how close they are in meaning to a question.

import { load } from "./minilm.mjs";
import { tokenise } from "./wordpiece.mjs";

const LONGEST = 256;
const [question, sentences, results, status] = ["question", "sentences", "results", "status"].map((id) => document.getElementById(id));
const dot = (a, b) => a.reduce((sum, x, i) => sum + x * b[i], 0);

/** The mean of the tokens' vectors, scaled to a length of 1. */
async function embed(model, vocabulary, text) {
  const ids = tokenise(text, vocabulary, LONGEST);
  const row = (values) => ({ data: BigInt64Array.from(values, BigInt), dims: [1, ids.length] });
  const { last_hidden_state: hidden } = await model.run({
    input_ids: row(ids),
    attention_mask: row(ids.map(() => 1)),
    token_type_ids: row(ids.map(() => 0)),
  });
  const sums = new Float32Array(hidden.dims[2]);
  hidden.data.forEach((x, i) => (sums[i % sums.length] += x));
  const length = Math.sqrt(dot(sums, sums));
  return sums.map((x) => x / length);
}

function itemFor({ text, score }) {
  const item = document.getElementById("result").content.cloneNode(true);
  item.querySelector("meter").value = score;
  item.querySelector("output").textContent = score.toFixed(2);
  item.querySelector("span").textContent = text;
  return item;
}

async function start() {
  const onProgress = (done, total) => (status.textContent = `Loading the model: ${Math.floor((100 * done) / total)}%`);
  const [model, tokeniser] = await Promise.all([load({ onProgress }), fetch("tokenizer.json").then((x) => x.json())]);
  const vocabulary = new Map(Object.entries(tokeniser.model.vocab));
  let vectors = new Map();

  async function search() {
    const began = performance.now(), lines = sentences.value.split("\n").filter((line) => line.trim());
    const known = vectors;
    vectors = new Map();
    for (const text of [question.value, ...lines]) vectors.set(text, known.get(text) ?? (await embed(model, vocabulary, text)));
    const scored = lines.map((text) => ({ text, score: dot(vectors.get(text), vectors.get(question.value)) }));
    results.replaceChildren(...scored.sort((a, b) => b.score - a.score).map(itemFor));
    status.textContent = `Ranked in ${Math.round(performance.now() - began)} ms. Threads: ${model.threads}.`;
  }

  document.addEventListener("input", () => search().catch(report));
  await search();
}

const report = (error) => (status.textContent = `Failed: ${error.message}`);
start().catch(report);
