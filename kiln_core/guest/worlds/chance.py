"""Make every unseeded random number of this process come from one seed."""

import gc
import hashlib
import os
import random
import uuid
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from kiln_sandbox.inside import imports

Generator = tuple[Callable[[], object], Callable[[], object]]
"""A function that gives a generator's state, and one that seeds it afresh."""
_NODE = 0x010000000000  # What uuid1 takes for this machine's address.


class Chance:
    """A stand-in for the system's entropy, which `secrets`, `uuid` and NumPy all draw on.

    A generator to which the author gives a seed is left alone.
    """

    def __init__(self) -> None:
        self._seed = 0
        self.draws: Counter[str] = Counter()
        self._unseeded: list[tuple[Generator, object]] = []
        self._drawn: set[int] | None = set()
        self._take_over_python()
        self.begin(0)
        self._note((random.getstate, lambda: random.seed(self._number())))
        earlier = imports.after_loading.get("numpy.random", lambda module: None)

        def after_loading(module: Any) -> None:
            earlier(module)
            self._take_over_numpy(module)

        imports.after_loading["numpy.random"] = after_loading
        if loaded := imports.find("numpy.random"):
            self._take_over_numpy(loaded)

    def draw(self, size: int) -> bytes:
        """Return the next bytes. An import has a stream of its own, since it may be warm or not."""
        stream = imports.in_progress[-1] if imports.in_progress else ""
        self.draws[stream] += 1
        data = self._bytes(f"{stream} {self.draws[stream]}", size)
        if self._drawn is not None:
            self._drawn.add(int.from_bytes(data))
        return data

    def _bytes(self, label: str, size: int) -> bytes:
        return hashlib.shake_128(f"{self._seed} {label}".encode()).digest(size)

    def _number(self) -> int:
        return int.from_bytes(self.draw(16))

    def end_top_level(self) -> None:
        """Note which generators the top level has made, and has neither seeded nor used."""
        if numpy_random := imports.find("numpy.random"):
            found = [e for e in gc.get_objects() if issubclass(type(e), numpy_random.BitGenerator)]
            entropies = [(getattr(getattr(e, "seed_seq", 0), "entropy", None), e) for e in found]
            for entropy, each in sorted(entropies, key=lambda pair: str(pair[0])):
                if isinstance(entropy, int) and entropy in (self._drawn or ()):
                    generator = partial(_state_of, each), partial(self._reseed_bits, each)
                    self._unseeded.append((generator, _state_of(type(each)(entropy))))
        self._unseeded = [pair for pair in self._unseeded if pair[0][0]() == pair[1]]
        self._drawn = None

    def begin(self, seed: int) -> None:
        """Start an episode, or a verifier's run, from this seed."""
        self._seed = seed
        self.draws.clear()
        # Again each time, since the sandbox puts the real one back after a top level.
        os.urandom = random._urandom = self.draw  # type: ignore[attr-defined]
        for (_, reseed), _ in self._unseeded:
            reseed()

    def _note(self, generator: Generator) -> None:
        state, reseed = generator
        reseed()
        if self._drawn is not None:
            self._unseeded.append((generator, state()))

    def _take_over_python(self) -> None:
        original = random.Random.seed

        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            if a is None:
                self._note((generator.getstate, lambda: original(generator, self._number())))
            else:
                original(generator, a, version)

        random.Random.seed = seed  # type: ignore[method-assign, assignment]
        random.seed = random.seed.__self__.seed  # type: ignore[attr-defined]
        uuid.getnode = lambda: _NODE

    def _take_over_numpy(self, numpy_random: Any) -> None:
        original = numpy_random.seed

        def reseed() -> None:  # Takes no draw, so the others are the same with or without NumPy.
            original(int.from_bytes(self._bytes("numpy", 4)))

        def state() -> str:
            return repr(numpy_random.get_state()[1:3])

        numpy_random.seed = lambda seed=None: original(
            int.from_bytes(self.draw(4)) if seed is None else seed
        )
        reseed()
        self._unseeded.append(((state, reseed), state()))

    def _reseed_bits(self, generator: Any) -> None:
        generator.state = type(generator)(self._number()).state


def _state_of(generator: Any) -> str:
    return repr(generator.state)
