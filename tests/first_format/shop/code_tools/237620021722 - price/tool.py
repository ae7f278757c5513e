def run(item: str) -> float:
    """Give an item's price."""
    return {"tea": 2.5, "café": 3.0}[item]
