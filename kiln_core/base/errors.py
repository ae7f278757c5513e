"""The errors that several rooms raise. Their root is in the sandbox, the lowest package."""

from kiln_sandbox.errors import KilnError as KilnError


class Unavailable(KilnError):
    """A model or a server cannot be used just now, whatever is asked of it."""


class Misconfigured(Unavailable):
    """A model or a server cannot be used until its key, name or settings are put right."""


class NotTrusted(KilnError):
    """The project's files ask for something that cannot be confined, and it is not trusted."""


class WorldError(KilnError):
    """A world, its seed or its data files cannot be used as asked."""
