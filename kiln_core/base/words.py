"""Wording that messages share."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def and_more(names: list[str], most: int) -> str:
    """Join names with commas, and count those past the first `most`, as in "a, b and 3 more"."""
    shown, more = ", ".join(names[:most]), len(names) - most
    return f"{shown} and {more:,} more" if more > 0 else shown


def percent(share: float) -> str:
    """Spell a share so that a rare case never reads as none, nor a common one as all."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
