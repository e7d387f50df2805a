"""Writes ONNX's Scan."""

from collections.abc import Callable, Sequence

from tenon._frontends.onnx_writer import Writer


class ScanWriter(Writer):
    def scan(
        self, x: str, initial: Sequence[str], step: Callable[[str, Sequence[str]], Sequence[str]]
    ) -> list[str]:
        """`step` maps a slice of `x`'s first axis and the states to the next states.

        Gives the last states, and then the first state of every step, stacked. Unlike `loop`, it
        has a known trip count, which target c needs in order to plan the memory for that stack.
        """

        def iterate(inputs: Sequence[str]) -> list[str]:
            states = step(inputs[-1], inputs[:-1])
            return [*states, states[0]]

        count = len(initial) + 1
        body = self._body(count, iterate)
        return self.nodes("Scan", count, *initial, x, body=body, num_scan_inputs=1)
