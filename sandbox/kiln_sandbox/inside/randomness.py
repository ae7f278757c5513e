"""Give each fork what a new interpreter would have: the same seeded numbers, and new unseeded ones.

Nothing in a generator says whether it was seeded, so seeding is watched while a template is made.
"""

from __future__ import annotations

import gc
import os

from kiln_sandbox.inside import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class UnseededGenerator:
    """A generator that took its seed from the system."""

    def __init__(self, state: Callable[[], object], reseed: Callable[[], object]) -> None:
        self.state, self.reseed = state, reseed
        self.first_state = state()


_unseeded: dict[object, UnseededGenerator] = {}
_numpy_entropy: dict[int, bool] = {}  # Each seed that NumPy took, and whether an import took it.
_torch_seed: list[int] = []
_watcher = [0]  # The process that is making a template. Its forks need keep no track.
_has_drawn = False


def _follow_python(random: Any) -> None:
    original = random.Random.seed

    def note(generator: Any) -> None:
        _unseeded[id(generator)] = UnseededGenerator(
            generator.getstate, lambda: original(generator)
        )

    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        """Initialize internal state from a seed."""
        original(self, a, version)
        if a is not None:
            _unseeded.pop(id(self), None)
        elif _is_watching():
            note(self)

    random.Random.seed = seed
    shared = random.random.__self__  # The generator behind the module's functions.
    random.seed = shared.seed
    for name in ("random", "getrandbits", "randbytes"):
        setattr(random.SystemRandom, name, _noting_draws(getattr(random.SystemRandom, name)))
    note(shared)


def _follow_numpy(numpy_random: Any) -> None:
    original, random_bits = numpy_random.seed, numpy_random.bit_generator.randbits

    def state() -> object:
        return repr(numpy_random.get_state(legacy=False)["state"].values())

    def reseed() -> None:
        original(list(memoryview(os.urandom(16)).cast("I")))

    def seed(seed: Any = None) -> None:
        """Reseed the singleton RandomState instance."""
        original(seed)
        _unseeded.pop("numpy", None)
        if seed is None and _is_watching():
            _unseeded["numpy"] = UnseededGenerator(state, reseed)

    def entropy(count: int) -> int:
        global _has_drawn
        had_drawn, bits = _has_drawn, random_bits(count)
        _has_drawn = had_drawn
        if _is_watching():
            _numpy_entropy[bits] = bool(imports.in_progress)
        return bits  # type: ignore[no-any-return]

    numpy_random.seed, numpy_random.bit_generator.randbits = seed, entropy
    _unseeded["numpy"] = UnseededGenerator(state, reseed)


def _follow_torch(torch: Any) -> None:
    if (generator := getattr(torch, "default_generator", None)) is None:
        return

    def reseed() -> None:
        _torch_seed[:] = [generator.seed()]

    _torch_seed[:] = [generator.initial_seed()]
    _unseeded["torch"] = UnseededGenerator(lambda: generator.get_state().tolist(), reseed)


def follow_imports() -> None:
    """Keep track of the generators that this process's imports make and seed."""
    _watcher[0] = os.getpid()
    imports.install(
        {"random": _follow_python, "numpy.random": _follow_numpy, "torch": _follow_torch}
    )


def _is_watching() -> bool:
    return os.getpid() == _watcher[0]


def _noting_draws(draw: Callable[..., Any]) -> Callable[..., Any]:
    def noted(*given: Any, **named: Any) -> Any:
        global _has_drawn
        _has_drawn |= not imports.in_progress
        return draw(*given, **named)

    return noted


def _note_bit_generator(generator: Any) -> None:
    kind = type(generator)
    found = _unseeded[id(generator)] = UnseededGenerator(
        lambda: repr(generator.state), lambda: generator.__setstate__(kind().__getstate__())
    )
    found.first_state = repr(kind(generator.seed_seq).state)


def _look_again() -> None:
    """Catch up with what NumPy and PyTorch have done, since neither can be followed throughout."""
    global _has_drawn
    if _numpy_entropy:
        kind = imports.find("numpy.random").BitGenerator
        unexplained = list(_numpy_entropy.values()).count(False)
        for found in (each for each in gc.get_objects() if issubclass(type(each), kind)):
            entropy = getattr(sequence := getattr(found, "seed_seq", None), "entropy", None)
            if isinstance(entropy, int) and entropy in _numpy_entropy:
                _note_bit_generator(found)
                unexplained -= not _numpy_entropy[entropy]
            elif sequence is None:  # RandomState(42) takes a seed, and then replaces it.
                unexplained -= 1
        _has_drawn |= unexplained > 0  # A generator has come and gone.
        _numpy_entropy.clear()
    if _torch_seed and imports.find("torch").initial_seed() != _torch_seed[0]:
        _unseeded.pop("torch", None)


def watch_top_level() -> Callable[[], bool]:
    """Return a function that says whether unseeded numbers have been drawn since this call.

    Forks would all have the same ones, so such a top level has to run in each process.
    """
    global _has_drawn
    _watcher[0], _has_drawn = os.getpid(), False
    for generator in list(_unseeded.values()):
        generator.first_state = generator.state()
    urandom = os.urandom
    os.urandom = _noting_draws(urandom)

    def has_drawn() -> bool:
        os.urandom = urandom
        _look_again()
        return _has_drawn or any(g.state() != g.first_state for g in list(_unseeded.values()))

    return has_drawn


def resets() -> list[Callable[[], object]]:
    """List what each fork must do. Call it before the garbage collector's objects are frozen."""
    _look_again()
    needed = dict(_unseeded)
    found: list[Callable[[], object]] = []
    # Python itself reseeds the global generator in a fork, even one that was given a seed.
    if (random := imports.find("random")) and not needed.pop(id(random.random.__self__), None):
        state = random.getstate()
        found.append(lambda: random.setstate(state))
    return [*found, *(generator.reseed for generator in needed.values())]
