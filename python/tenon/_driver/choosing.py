"""Answers the compiler when it asks for the parameters of each call of a kernel."""

import logging
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tenon import _compiler
from tenon._core.errors import Error, concerning
from tenon._driver.origins import names_in
from tenon._driver.space import PACKING, Parameters, Space
from tenon._driver.tuning_log import Log, is_parameters

# By kernel, the parameters that its calls take in turn.
Plan: TypeAlias = Mapping[str, Sequence[Parameters]]


class Chooser:
    """Serves one compilation. `calls` has what it has answered, by the number of the task."""

    def __init__(self, plan: Plan | None = None) -> None:
        self._plan = plan or {}
        self._turns: Counter[str] = Counter()
        self.calls: list[tuple[Space, Parameters]] = []

    def __call__(self, task: _compiler.Task) -> Parameters:
        space = Space(task)
        parameters = self._choose(space)
        self._turns[space.key] += 1
        shared = self._choose(space.general) if space.general else {}
        if PACKING in shared and PACKING in space.default.choices:
            parameters = space.point({**parameters, PACKING: shared[PACKING]}).values
        self.calls.append((space, parameters))
        return parameters

    def finish(self) -> None:
        """Reports on the whole compilation."""

    def _choose(self, space: Space) -> Parameters:
        turns = self._plan.get(space.key) or [{}]
        return turns[self._turns[space.key] % len(turns)]


class UsersChooser(Chooser):
    """Takes what was set by hand, and for other kernels what a log has."""

    def __init__(self, by_hand: Mapping[str, Parameters], log: Log | None) -> None:
        super().__init__()
        if not isinstance(by_hand, Mapping) or not all(map(is_parameters, by_hand.values())):
            raise Error('parameters takes integers for each node, as in {"conv": {"rows": 4}}')
        self._by_hand, self._log = by_hand, log
        # Why each has not been used so far.
        self._unused = {x: f"no kernel computes {x!r}, or has that key" for x in by_hand}
        self._matched: dict[tuple[str, str], Parameters] = {}
        self._misfits: dict[str, str] = {}

    def finish(self) -> None:
        if self._unused:
            raise Error(next(iter(self._unused.values())))
        if self._log is None:
            return
        path, spaces = self._log.path, {(space.key, space.target) for space, _ in self.calls}
        for key, reason in self._misfits.items():
            warnings.warn(f"{path}: skipped the record of kernel {key}: {reason}", stacklevel=1)
        matched = [parameters for key, parameters in self._matched.items() if key in spaces]
        summary = f"{path}: {len(matched)} of {len(spaces)} kernels matched"
        if matched:
            changed = sum(map(bool, matched))
            logging.getLogger("tenon").info("%s, and %d of those are tuned", summary, changed)
        else:
            targets = ", ".join(sorted({repr(target) for _, target in self._log.choices}))
            reason = f"its choices are for {targets}" if targets else "it has no confirmed choice"
            warnings.warn(f"{summary}; {reason}", stacklevel=1)

    def _choose(self, space: Space) -> Parameters:
        # A node's name means the kernel for any number of rows.
        names = [*([] if space.general else names_in(space.origins)), space.key]
        if given := [name for name in names if name in self._by_hand]:
            parameters = {k: x for name in given for k, x in self._by_hand[name].items()}
            try:
                with concerning(f"the kernel of {given[0]!r}"):
                    space.point(parameters, adjusts=False)
            except Error as error:
                if parameters.keys() & space.point(parameters).choices.keys():
                    raise
                # They may be meant for another part of the node, as for a product after padding.
                self._unused |= {name: str(error) for name in given if name in self._unused}
            else:
                for name in given:
                    self._unused.pop(name, None)
                return parameters
        choice = self._log and self._log.choices.get((space.key, space.target))
        if not choice:
            return {}
        try:
            space.point(choice.parameters, adjusts=False)
        except Error as error:
            self._misfits[space.key] = str(error)
            return {}
        return self._matched.setdefault((space.key, space.target), choice.parameters)
