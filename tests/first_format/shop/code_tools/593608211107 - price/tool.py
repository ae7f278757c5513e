def run(item: str) -> float:
    """Give an item's price."""
    return {"tea": 2.0}[item]
