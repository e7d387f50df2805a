/** The elements are in row-major order. */
export interface Tensor<Data> {
  data: Data;
  dims: number[];
}

export interface TensorInfo {
  name: string;
  /** As NumPy names it, such as "float32". */
  type: string;
  /** A symbolic size is a string. */
  dims: (number | string)[];
}

/** `status` is that of the C API: 1 for a bad input, 2 for a lack of memory, 3 for bad set-up. */
export class TenonError extends Error {
  status: number;
}

export interface Runnable<Inputs, Outputs> {
  readonly inputs: TensorInfo[];
  readonly outputs: TensorInfo[];
  /** Computes on the calling thread, and on the model's workers. The outputs are copies. */
  run(inputs: Inputs): Promise<Outputs>;
}

export interface Session<State, Inputs, Outputs> extends Runnable<Inputs, Outputs> {
  /** Returns a copy. */
  state(): State;
  /** Frees the state. */
  close(): void;
}

/** The tokens that a language model has read. */
export interface Sequence {
  readonly length: number;
  /** Returns the logits after the last `rows` tokens, by default one. */
  feed(tokens: Iterable<number | bigint>, rows?: number): Promise<Tensor<Float32Array>>;
  /** Forgets the tokens from `position` on. */
  rewind(position: number): void;
  /** Frees the cache. */
  close(): void;
}

export interface Loaded {
  readonly threads: number;
  /** Ends the workers, and lets go of the memory. */
  close(): void;
}

export type Source = string | URL | Response | Promise<Response> | Blob | ArrayBuffer | ArrayBufferView;

export interface LoadOptions {
  /** The `.wasm` file. By default, the one beside this module. */
  source?: Source;
  /** For the target `wasm+threads`. The default, and the limit, is the number of CPUs. */
  threads?: number;
  /** Is told how many bytes of the weights have come. */
  onProgress?: (done: number, total: number) => void;
}

export function load(options?: LoadOptions | Source): Promise<Model>;
