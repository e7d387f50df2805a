// Loads and runs the WebAssembly module beside this file, in a browser or in Node. Tenon puts the
// definition of `DEFAULT_SOURCE` before this text.

const WORKER_NAME = "tenon-worker";
const IS_NODE = globalThis.process?.versions?.node !== undefined && !globalThis.document;
const fromNode = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

/** The statuses of the C API that this file gives too. */
const BAD_INPUT = 1, OUT_OF_MEMORY = 2, BAD_SETUP = 3;
/** The size of a DLTensor with pointers of 32 bits, and the offsets of its fields. */
const TENSOR = { bytes: 40, data: 0, device: 4, rank: 12, code: 16, bits: 17, lanes: 18, shape: 20 };
const CPU = 1;
const MOST_PAGES = 65536;

export class TenonError extends Error {
  constructor(status, message, options) {
    super(message, options);
    this.name = "TenonError";
    this.status = status;
  }
}

/** What `stubs/env.txt` lists, and what `os.cpp` imports. */
function imports(memory, cpuCount, startWorker) {
  const maths = {
    cos: Math.cos,
    sin: Math.sin,
    exp2: (x) => 2 ** x,
    fmod: (x, y) => x % y,
    ldexp: (x, n) => x * 2 ** (n >> 1) * 2 ** (n - (n >> 1)),
    // For these operands, JavaScript gives NaN and C gives 1.
    pow: (x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y),
  };
  const env = { memory, cpuCount, startWorker, random: Math.random, milliseconds: () => performance.now() };
  for (const [name, compute] of Object.entries(maths)) env[name] = env[`${name}f`] = compute;
  return { env };
}

// Loading.

async function piecesOf(source) {
  if (IS_NODE && (source instanceof URL || typeof source === "string") && !/^(https?|blob|data):/.test(source)) {
    const path = /^file:/.test(source) ? new URL(source) : source;
    return (await fromNode("fs")).createReadStream(path, { highWaterMark: 1 << 20 });
  }
  if (ArrayBuffer.isView(source)) return [new Uint8Array(source.buffer, source.byteOffset, source.byteLength)];
  if (source instanceof ArrayBuffer) return [new Uint8Array(source)];
  if (source instanceof Blob) return piecesOfStream(source.stream().getReader());
  const response = source instanceof Response ? source : await fetch(source);
  if (!response.ok) throw new TenonError(BAD_SETUP, `cannot fetch ${response.url}: status ${response.status}`);
  return response.body ? piecesOfStream(response.body.getReader()) : [];
}

async function* piecesOfStream(reader) {
  try {
    for (let next; !(next = await reader.read()).done; ) yield next.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Reads from pieces of any sizes, and holds one at a time. */
class Reader {
  #pieces;
  #piece = new Uint8Array();

  constructor(pieces) {
    this.#pieces = (pieces[Symbol.asyncIterator] ?? pieces[Symbol.iterator]).call(pieces);
  }

  /** Hands the next `count` bytes to `take`, in pieces, each with its offset. */
  async pass(count, take) {
    for (let done = 0; done < count; ) {
      if (this.#piece.length === 0) {
        const next = await this.#pieces.next();
        if (next.done) throw new TenonError(BAD_SETUP, "the file is cut short, as after an unfinished download");
        this.#piece = next.value;
      }
      const part = this.#piece.subarray(0, count - done);
      take(part, done);
      done += part.length;
      this.#piece = this.#piece.subarray(part.length);
    }
  }

  async bytes(count) {
    const bytes = new Uint8Array(count);
    await this.pass(count, (part, offset) => bytes.set(part, offset));
    return bytes;
  }

  close() {
    return this.#pieces.return?.();
  }
}

/** The layout is that of `src/codegen/web/module.cpp`. The weights go straight into the memory. */
async function readModule(reader, onProgress) {
  const head = await reader.bytes(32);
  if (new TextDecoder().decode(head.subarray(15, 20)) !== "tenon")
    throw new TenonError(BAD_SETUP, "the file is not a module that Tenon compiled");
  const [format, textBytes, codeBytes] = new Uint32Array(head.buffer, 20);
  if (format !== 1) throw new TenonError(BAD_SETUP, `the module's format, ${format}, needs a newer Tenon`);
  const plan = JSON.parse(new TextDecoder().decode(await reader.bytes(textBytes)));
  const code = new Uint8Array(8 + codeBytes);
  code.set(head.subarray(0, 8));
  await reader.pass(codeBytes, (part, offset) => code.set(part, 8 + offset));
  if (plan.shared && globalThis.crossOriginIsolated === false)
    throw new TenonError(BAD_SETUP, "threads need a page that is cross-origin isolated, by the headers COOP and COEP");

  const memory = new WebAssembly.Memory({ initial: plan.pages, ...(plan.shared && { maximum: MOST_PAGES, shared: true }) });
  const readWeights = async () => {
    await reader.bytes(plan.weights.gap);
    await reader.pass(plan.weights.bytes, (part, offset) => {
      new Uint8Array(memory.buffer, plan.weights.address + offset, part.length).set(part);
      onProgress?.(offset + part.length, plan.weights.bytes);
    });
  };
  const [module] = await Promise.all([WebAssembly.compile(code), readWeights()]);
  return { plan, module, memory };
}

// Threads. Each worker loads this file too, and is handed to the runtime's pool when that asks.

async function startWorker(module, memory) {
  const worker = IS_NODE
    ? new (await fromNode("worker_threads")).Worker(new URL(import.meta.url), { workerData: WORKER_NAME, execArgv: [] })
    : new Worker(import.meta.url, { type: "module", name: WORKER_NAME });
  await new Promise((resolve, reject) => {
    if (IS_NODE) worker.once("message", resolve).once("error", reject);
    else Object.assign(worker, { onmessage: resolve, onerror: () => reject(new TenonError(BAD_SETUP, "cannot start a worker")) });
    worker.postMessage({ module, memory });
  });
  worker.unref?.();
  return worker;
}

function serve(port) {
  let exports;
  port.onmessage = async ({ data }) => {
    if (data.module) {
      ({ exports } = await WebAssembly.instantiate(data.module, imports(data.memory, () => 1, () => false)));
      port.postMessage("ready");
    } else {
      exports.__stack_pointer.value = data.stackPointer;
      exports.runWorker(data.thread);
    }
  };
}

if (IS_NODE) fromNode("worker_threads").then((own) => own.workerData === WORKER_NAME && serve(own.parentPort));
else if (globalThis.name === WORKER_NAME && !globalThis.document) serve(globalThis);

// Running.

/** One instance of the module, with one context. */
class Runtime {
  constructor(exports, memory, workers) {
    Object.assign(this, { exports, memory, workers, context: 0 });
    this.context = this.create((place) => this.call("create", 0, place));
  }

  /** The memory's buffer is replaced when it grows, so a view serves only until the next call. */
  get view() {
    return new DataView(this.memory.buffer);
  }

  requireOpen() {
    if (!this.exports) throw new TenonError(BAD_SETUP, "the model is closed");
  }

  call(name, ...values) {
    this.requireOpen();
    return this.exports[`tenon$${name}`](...values);
  }

  check(status) {
    if (status === 0) return;
    const start = this.call("error", this.context) >>> 0;
    let end = start;
    for (const { view } = this; view.getUint8(end) !== 0; ) ++end;
    throw new TenonError(status, new TextDecoder().decode(new Uint8Array(this.memory.buffer, start, end - start).slice()));
  }

  /** Gives `work` a function that allocates, and then frees what that has given. */
  withMemory(work) {
    this.requireOpen();
    const taken = [];
    try {
      return work((bytes) => {
        const address = bytes < 2 ** 32 ? this.exports.malloc(bytes) >>> 0 : 0;
        if (address === 0) throw new TenonError(OUT_OF_MEMORY, `out of memory: cannot allocate ${bytes} bytes`);
        taken.push(address);
        return address;
      });
    } finally {
      for (const address of taken) this.exports.free(address);
    }
  }

  /** Returns the handle that `start` writes to the address that it is given. */
  create(start) {
    return this.withMemory((allocate) => {
      const place = allocate(4);
      this.check(start(place));
      return this.view.getUint32(place, true);
    });
  }

  zeroedTensors(allocate, count) {
    const tensors = allocate(count * TENSOR.bytes);
    new Uint8Array(this.memory.buffer, tensors, count * TENSOR.bytes).fill(0);
    return tensors;
  }

  copyIn(allocate, array) {
    const address = allocate(array.byteLength);
    new Uint8Array(this.memory.buffer, address, array.byteLength).set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
    return address;
  }

  writeTensors(allocate, ports, given) {
    const names = ports.map(({ name }) => name);
    for (const name of Object.keys(given ?? {})) {
      if (!names.includes(name)) throw new TenonError(BAD_INPUT, `there is no input '${name}'; the inputs are: ${names.join(", ")}`);
    }
    const tensors = this.zeroedTensors(allocate, ports.length);
    ports.forEach((port, index) => {
      const { data, dims } = checked(port, given);
      const elements = this.copyIn(allocate, data);
      const shape = this.copyIn(allocate, BigInt64Array.from(dims, BigInt));
      const { view } = this, tensor = tensors + index * TENSOR.bytes;
      view.setUint32(tensor + TENSOR.data, elements, true);
      view.setUint32(tensor + TENSOR.device, CPU, true);
      view.setUint32(tensor + TENSOR.rank, dims.length, true);
      view.setUint8(tensor + TENSOR.code, port.code);
      view.setUint8(tensor + TENSOR.bits, port.bits);
      view.setUint16(tensor + TENSOR.lanes, 1, true);
      view.setUint32(tensor + TENSOR.shape, shape, true);
    });
    return tensors;
  }

  /** `fill` takes the addresses of the inputs and of the outputs, and returns a status. */
  run(inputPorts, given, outputPorts, fill) {
    return this.withMemory((allocate) => {
      const inputs = this.writeTensors(allocate, inputPorts, given);
      const outputs = this.zeroedTensors(allocate, outputPorts.length);
      this.check(fill(inputs, outputs));
      const tensorAt = (index) => outputs + index * TENSOR.bytes;
      try {
        return Object.fromEntries(outputPorts.map((port, index) => [port.name, this.readTensor(port, tensorAt(index))]));
      } finally {
        outputPorts.forEach((_, index) => this.call("release", tensorAt(index)));
      }
    });
  }

  readTensor(port, tensor) {
    const field = (offset) => this.view.getUint32(tensor + offset, true);
    const dims = Array.from(new BigInt64Array(this.memory.buffer, field(TENSOR.shape), field(TENSOR.rank)), Number);
    return { data: new globalThis[port.array](this.memory.buffer, field(TENSOR.data), product(dims)).slice(), dims };
  }

  close() {
    for (const worker of this.workers.splice(0)) worker.terminate();
    this.exports = this.memory = undefined;
  }
}

const product = (dims) => dims.reduce((a, b) => a * b, 1);
const isCount = (number) => Number.isSafeInteger(number) && number >= 0;
const shown = (ports) => ports.map(({ name, type, dims }) => ({ name, type, dims: [...dims] }));

function checked(port, given) {
  const refuse = (cause) => {
    throw new TenonError(BAD_INPUT, `input '${port.name}' ${cause}`);
  };
  if (!Object.hasOwn(given ?? {}, port.name)) refuse("is missing");
  const { data, dims } = given[port.name] ?? {};
  // A canvas's pixels are clamped bytes.
  if (data?.[Symbol.toStringTag]?.replace("Clamped", "") !== port.array)
    refuse(`is ${port.type}, so must be { data: ${port.array}, dims }`);
  if (!Array.isArray(dims) || !dims.every(isCount)) refuse("needs dims, an array of sizes");
  if (product(dims) !== data.length) refuse(`has ${data.length} elements, but dims [${dims}]`);
  return { data, dims };
}

/** Memory of the runtime's that lasts until `close`. */
class Handle {
  #address;

  constructor(runtime, kind, start) {
    Object.assign(this, { runtime, kind });
    this.#address = runtime.create(start);
  }

  get address() {
    if (this.#address === 0) throw new TenonError(BAD_SETUP, `the ${this.kind} is closed`);
    return this.#address;
  }

  close() {
    if (this.runtime.exports) this.runtime.call(`${this.kind}_destroy`, this.#address);
    this.#address = 0;
  }
}

function startSession(runtime, { inputs, outputs, session }, initial) {
  if (!session) throw new TenonError(BAD_SETUP, "the model was compiled with no state");
  const { context } = runtime;
  const [state, given, results] = [session.state.map((i) => inputs[i]), session.inputs.map((i) => inputs[i]), session.outputs.map((i) => outputs[i])];
  const handle = new Handle(runtime, "session", (place) =>
    runtime.withMemory((allocate) => runtime.call(session.create, context, runtime.writeTensors(allocate, state, initial), place)));
  return {
    inputs: shown(given),
    outputs: shown(results),
    run: async (feed) => runtime.run(given, feed, results, (ins, outs) => runtime.call("session_run", context, handle.address, ins, outs)),
    state: () => runtime.run([], {}, state, (_, outs) => runtime.call("session_state", context, handle.address, outs)),
    close: () => handle.close(),
  };
}

function startSequence(runtime, vocabulary, room) {
  const { context } = runtime;
  const count = (name, number) => {
    if (!isCount(typeof number === "bigint" ? Number(number) : number)) throw new TenonError(BAD_INPUT, `${name} must be a whole number, not ${number}`);
    return BigInt(number);
  };
  const handle = new Handle(runtime, "sequence", (place) => runtime.call("sequence_create", context, count("the context", room), place));
  return {
    get length() {
      return Number(runtime.call("sequence_length", handle.address));
    },
    feed: async (tokens, last = 1) =>
      runtime.withMemory((allocate) => {
        const ids = Int32Array.from(tokens, (token) => {
          if (count("a token", token) >= vocabulary) throw new TenonError(BAD_INPUT, `token ${token} is not in the vocabulary of ${vocabulary}`);
          return Number(token);
        });
        const rows = Number(count("rows", last));
        const [wanted, sequences] = [BigInt(rows), runtime.copyIn(allocate, Uint32Array.of(handle.address))];
        const logits = allocate(Math.min(rows, ids.length) * vocabulary * 4);
        runtime.check(runtime.call("sequence_feed", context, sequences, 1n, runtime.copyIn(allocate, ids), BigInt(ids.length), wanted, logits));
        return { data: new Float32Array(runtime.memory.buffer, logits, rows * vocabulary).slice(), dims: [rows, vocabulary] };
      }),
    rewind: (position) => runtime.check(runtime.call("sequence_rewind", context, handle.address, count("the position", position))),
    close: () => handle.close(),
  };
}

function entryOf(runtime, entry) {
  return {
    inputs: shown(entry.inputs),
    outputs: shown(entry.outputs),
    run: async (feed) => runtime.run(entry.inputs, feed, entry.outputs, (ins, outs) => runtime.call(entry.run, runtime.context, ins, outs)),
    session: (state) => startSession(runtime, entry, state),
  };
}

function modelOf(runtime, { entries, language, strings }) {
  const common = { threads: runtime.workers.length + 1, close: () => runtime.close() };
  if (language) return { ...common, ...language, sequence: (room = 0) => startSequence(runtime, language.vocabulary, room) };
  const named = entries.filter(({ name }) => name).map((entry) => [entry.name, entryOf(runtime, entry)]);
  return { ...common, ...entryOf(runtime, entries[0]), entries: Object.fromEntries(named), strings };
}

async function threadCount(shared, wanted) {
  if (wanted !== undefined && !(isCount(wanted) && wanted > 0))
    throw new TenonError(BAD_SETUP, `threads must be a positive integer, not ${wanted}`);
  if (!shared) return 1;
  const cpus = IS_NODE ? (await fromNode("os")).availableParallelism() : navigator.hardwareConcurrency;
  return Math.min(wanted ?? cpus, cpus);
}

async function instantiate({ source = DEFAULT_SOURCE, threads, onProgress, ...others }) {
  for (const name of Object.keys(others)) throw new TenonError(BAD_SETUP, `there is no option '${name}'; the options are: source, threads, onProgress`);
  const reader = new Reader(await piecesOf(await source));
  const { plan, module, memory } = await readModule(reader, onProgress).finally(() => reader.close());
  const count = await threadCount(plan.shared, threads);
  const idle = [];
  const handOver = (thread, stackPointer) => {
    const worker = idle.pop();
    worker?.postMessage({ thread, stackPointer });
    return worker !== undefined;
  };
  // The first instance initialises the memory.
  const { exports } = await WebAssembly.instantiate(module, imports(memory, () => count, handOver));
  const started = await Promise.allSettled(Array.from({ length: count - 1 }, () => startWorker(module, memory)));
  idle.push(...started.flatMap(({ value }) => value ?? []));
  try {
    for (const { reason } of started) if (reason) throw reason;
    return modelOf(new Runtime(exports, memory, [...idle]), plan);
  } catch (error) {
    for (const worker of idle) worker.terminate();
    throw error;
  }
}

export async function load(given = {}) {
  const isOptions = Object.prototype.toString.call(given) === "[object Object]";
  try {
    return await instantiate(isOptions ? given : { source: given });
  } catch (error) {
    if (error instanceof TenonError) throw error;
    throw new TenonError(error instanceof RangeError ? OUT_OF_MEMORY : BAD_SETUP, `cannot load the model: ${error.message}`, { cause: error });
  }
}
